"""Records the text that masking removed from objects, since logs and messages may repeat it.

Only distinctive text is recorded: removing the value of `DB_NAME=orders` would destroy evidence.
"""

import json
import re
import threading
from collections.abc import Iterable, Iterator

import polars as pl

from cclh.snapshot.objects import addresses, harmless_values

# Guesses. Shorter text occurs in logs by chance, and the maxima bound the memory for the search.
_MIN_SECRET_LENGTH = 6
_MIN_TOKEN_LENGTH = 10
_MIN_PASSPHRASE_LENGTH = 16
_MAX_SECRET_LENGTH = 4096
_MAX_TOTAL_LENGTH = 2**20

_TOKEN = re.compile(rf"[^\s\"'`=:@&,;?/(){{}}\[\]<>\\]{{{_MIN_SECRET_LENGTH},}}")
_LETTER_NEXT_TO_DIGIT = re.compile(r"\d(?:[A-Za-z]|(?<=[A-Za-z]\d))")
_WORD_WITH_DIGITS = re.compile(r"([A-Za-z]{5,})\d{1,4}")
_PASSPHRASE = re.compile(r"[A-Za-z]++(?:(?:[-_ ][A-Za-z]++){2,})?")
_WORD_WITH_SYMBOL = re.compile(r"(?!\$)(?=.*[A-Za-z]{2})[\w-]*+(?:[!@#$%^&*][\w:-]*+)++")
_URL_PASSWORD = re.compile(r"://[^\s:/@]{0,200}+:([^\s/]{1,200})@")
# A password in a script or a file. A value that starts with `$`, `{`, `<` or `/` is a reference.
_ASSIGNED_PASSWORD = re.compile(
    r"""(?:(?:passw(?:or)?d|token|api[-_]?key)["']?[ \t]{0,8}[=:]|(?:--password|requirepass) )"""
    r"""[ \t]{0,8}["']?(?![${</])([^\s"';,]{1,200})""",
    re.IGNORECASE,
)
_ATTACHED_PASSWORD = re.compile(r"-p(\S+)")  # as in `mysql -pPASSWORD`
# The values of these keys name a resource, which an error message may have to quote.
_RESOURCE_KEY = re.compile(
    r"(?:name|namespace|user|class|queue|topic|exchange|bucket|table|database|schema|db)s?\Z",
    re.IGNORECASE,
)


class RemovedSecrets:
    """The distinctive text that was removed from the objects of one snapshot. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._secrets: set[str] = set()
        self._total_length = 0

    def add_value(self, value: str, key: str) -> None:
        """Record the parts of `value`, which was removed from `key`, that resemble a secret."""
        self._add_secrets(_find_secrets(value.strip(), key))

    def add_quoted_text(self, text: str) -> None:
        """Record a command or a request path, which the kubelet quotes whole, plain or escaped."""
        if len(text) >= _MIN_SECRET_LENGTH:
            self._add_secrets((text, json.dumps(text, ensure_ascii=False)[1:-1]))

    def list_secrets(self, public_names: Iterable[str]) -> list[str]:
        """Return the secrets that are in none of `public_names`, such as a database's name."""
        if not self._secrets:
            return []
        names = pl.Series(["\n".join(public_names)])
        matches = names.str.extract_many(list(self._secrets), overlapping=True).item()
        return list(self._secrets.difference(matches.unique()))

    def _add_secrets(self, secrets: Iterable[str]) -> None:
        with self._lock:
            for secret in secrets:
                has_capacity = self._total_length < _MAX_TOTAL_LENGTH
                if (
                    has_capacity
                    and len(secret) <= _MAX_SECRET_LENGTH
                    and secret not in self._secrets
                ):
                    self._secrets.add(secret)
                    self._total_length += len(secret)


def _find_secrets(value: str, key: str) -> Iterator[str]:
    for pattern in _URL_PASSWORD, _ASSIGNED_PASSWORD:
        yield from filter(_is_distinctive, pattern.findall(value))
    if option := _ATTACHED_PASSWORD.fullmatch(value):
        value = option[1]
    is_name = bool(_RESOURCE_KEY.search(key))
    if _LETTER_NEXT_TO_DIGIT.search(value):
        tokens = _TOKEN.findall(value)
        yield from filter(_is_generated, tokens)
        # In a file, such words are mostly identifiers.
        if not is_name and "\n" not in value:
            endpoints = addresses.parse_address_list(value) if ":" in value else ()
            hosts = {item.host for item in (*endpoints, *addresses.find_addresses(value, key))}
            yield from (word for word in tokens if _is_word_with_digits(word) and word not in hosts)
    is_password = not is_name and addresses.get_host_key_prefix(key) is None and _is_password(value)
    if (is_password or harmless_values.is_secret_key(key)) and _is_distinctive(value):
        yield value


def _is_generated(token: str) -> bool:
    """Return whether `token` mixes letters and digits, unlike a name or a host."""
    return (
        len(token) >= _MIN_TOKEN_LENGTH
        and bool(_LETTER_NEXT_TO_DIGIT.search(token))
        and "." not in token
        and not harmless_values.NAME.fullmatch(token.lstrip("-").lower())
    )


def _is_word_with_digits(token: str) -> bool:
    """Return whether `token` is like `hunter2`, and unlike `python3`."""
    match = _WORD_WITH_DIGITS.fullmatch(token)
    return match is not None and not harmless_values.has_only_known_words(match[1])


def _is_password(value: str) -> bool:
    """Return whether `value` is a passphrase, or a word with a symbol."""
    return len(value) <= harmless_values.MAX_VALUE_LENGTH and bool(
        (len(value) >= _MIN_PASSPHRASE_LENGTH and _PASSPHRASE.fullmatch(value))
        or _WORD_WITH_SYMBOL.fullmatch(value)
    )


def _is_distinctive(secret: str) -> bool:
    """Return whether `secret` is unlikely to occur in a log for another reason."""
    is_one_word = secret.isalpha() or secret.isdecimal()
    min_length = _MIN_TOKEN_LENGTH if is_one_word else _MIN_SECRET_LENGTH
    return len(secret) >= min_length and not harmless_values.has_only_known_words(secret)
