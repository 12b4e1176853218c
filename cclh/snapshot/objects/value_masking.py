"""Replaces configuration values that may be secret with numbered placeholders.

Equal values get equal numbers, so a comparison of two revisions shows which value changed. A hash
would do that too, but would allow testing guesses of the value.
"""

import hashlib
import threading
from collections.abc import Sequence
from itertools import pairwise, starmap

from cclh.snapshot.objects import harmless_values
from cclh.snapshot.objects.addresses import format_addresses
from cclh.snapshot.objects.removed_secrets import RemovedSecrets
from cclh.utils.masking import mask_text
from cclh.utils.masking.detector import NUMBERED_MASK

# Their values name a service in telemetry, where the snapshot stores them anyway.
SERVICE_NAME_VARIABLES = ("OTEL_SERVICE_NAME", "JAEGER_SERVICE_NAME")
SERVICE_NAME_ANNOTATION = "resource.opentelemetry.io/service.name"
_SERVICE_NAME_KEYS = (*SERVICE_NAME_VARIABLES, SERVICE_NAME_ANNOTATION)


class ValueMasker:
    """Masks the values of one snapshot. Masking its own output changes nothing. Thread-safe.

    `secrets` holds the removed text that is distinctive enough to be removed from logs too.
    """

    def __init__(self) -> None:
        self.secrets = RemovedSecrets()
        self._lock = threading.Lock()
        self._numbers_by_digest: dict[bytes, int] = {}
        # The pods of a workload repeat its values.
        self._masked_values: dict[tuple[str, str, bool], str] = {}
        self._masked_arguments: dict[tuple[tuple[str, ...], bool], list[str]] = {}

    def mask_value(self, value: str, key: str, *, keep_addresses: bool = True) -> str:
        """Return `value` if it is harmless, or else a placeholder followed by its addresses."""
        cache_key = value, key, keep_addresses
        masked = self._masked_values.get(cache_key)
        if masked is None:
            masked = self._masked_values[cache_key] = self._mask_new_value(*cache_key)
        return masked

    def mask_arguments(self, arguments: Sequence[str], *, has_executable: bool) -> list[str]:
        """Mask each of `arguments` as the value of the flag that precedes it."""
        cache_key = tuple(arguments), has_executable
        if cache_key not in self._masked_arguments:
            start = 1 if has_executable and harmless_values.is_path(arguments[0]) else 0
            masked = [
                *arguments[:start],
                *starmap(self._mask_argument, pairwise(("", *arguments[start:]))),
            ]
            if len(masked) > 1 and masked != list(arguments):
                self.secrets.add_quoted_text(" ".join(arguments))
            self._masked_arguments[cache_key] = masked
        return self._masked_arguments[cache_key].copy()

    def mask_request_path(self, path: str) -> str:
        """Mask the `path` of a probe or a hook, unless it has only words and no query."""
        masked = path if harmless_values.is_path(path) else self.mask_value(path, "path")
        if masked != path and "?" in path:
            self.secrets.add_quoted_text(path)
        return masked

    def extract_addresses(self, text: str, key: str) -> str:
        """Return only the addresses in `text`, the value of `key` in a ConfigMap."""
        self.secrets.add_value(text, key)
        return format_addresses(harmless_values.find_harmless_addresses(text, key))

    def _mask_argument(self, previous: str, argument: str) -> str:
        key = previous if harmless_values.is_flag(previous) else ""
        if harmless_values.is_flag(argument) and not (
            harmless_values.is_secret_key(key)
            and not harmless_values.has_only_known_words(argument)
        ):
            return argument
        name, separator, value = argument.partition("=")
        if (
            separator
            and value.strip("=")  # not the padding of Base64
            and (" " not in value or _is_placeholder(value))  # a script may start with `NAME=`
            and harmless_values.is_setting_name(name)
            and not harmless_values.is_secret_key(key)
        ):
            return f"{name}={self.mask_value(value, name)}"
        return self.mask_value(argument, key)

    def _mask_new_value(self, value: str, key: str, keep_addresses: bool) -> str:
        if (
            _is_placeholder(value)
            or harmless_values.is_harmless_value(value, key)
            or (key in _SERVICE_NAME_KEYS and mask_text(value) == value)
        ):
            return value
        digest = hashlib.sha256(value.encode(errors="replace")).digest()
        with self._lock:
            number = self._numbers_by_digest.setdefault(digest, len(self._numbers_by_digest) + 1)
        self.secrets.add_value(value, key)
        addresses = harmless_values.find_harmless_addresses(value, key) if keep_addresses else ()
        return " ".join([f"[masked #{number}]", *format_addresses(addresses).split()])


def _is_placeholder(value: str) -> bool:
    match = NUMBERED_MASK.match(value)
    return match is not None and all(map(_is_formatted_address, value[match.end() :].split()))


def _is_formatted_address(text: str) -> bool:
    key = "port" if text.startswith("port=") else ""
    return format_addresses(harmless_values.find_harmless_addresses(text, key)) == text
