"""Decides whether a configuration value is evidently not a secret.

A secret may have any shape and any name, so this is an allowlist. A word that it does not know may
be a password. All lengths here are guesses.
"""

import re
from functools import lru_cache
from importlib import resources

from cclh.snapshot.objects import addresses
from cclh.utils.masking.keys import KeyKind, classify_key

MAX_VALUE_LENGTH = 300
_MAX_WORDS = 3  # a passphrase has more
_MAX_PATH_WORDS = 8
_MAX_DIGITS = 5  # a port has 5, and a one-time password 6
_KNOWN_WORDS = frozenset(
    resources.files(__package__).joinpath("harmless_words.txt").read_text("utf-8").split()
)
_SWITCHES = frozenset({"", "true", "false", "yes", "no", "on", "off"})
_PLAIN_KEY_KINDS = (KeyKind.OTHER, KeyKind.METADATA)

_NUMBER = rf"(?:\d{{1,{_MAX_DIGITS}}}(?:\.\d{{1,3}})?|\d{{1,3}}0{{1,9}})"
_UNIT = r"(?:[nuµm]?s|sec|min|[mhdw%]|[kKmMgGtT](?:i?[bB]|i)?|[bB])"
_SCALAR = re.compile(
    rf"[-+:]?{_NUMBER}{_UNIT}?|(?:\d{{1,3}}(?:ms|[hms])){{2,3}}"
    r"|v?\d{1,3}(?:\.\d{1,3}){1,3}(?::\d{1,5}|/\d{1,2})?"  # a version or an IP address
    r"|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)"
    rf"|-X(?:m[xsn]|ss)\d{{1,5}}{_UNIT}",
    re.ASCII,
)
# Generated text mixes digits and capitals into its words.
_WORD = r"(?:[a-z]{1,20}+(?:[A-Z][a-z]{2,15}+){0,4}+(?:\d{1,3}+[a-z]?)?|\d{1,3}+)"
NAME = re.compile(rf"{_WORD}(?:[-_.]{_WORD})*+", re.ASCII)
_PATH = re.compile(rf"\.?(?:/[._]?{NAME.pattern})++/?", re.ASCII)
_FLAG = re.compile(r"-[A-Za-z]|--(?:[a-z]{1,20}+(?:[A-Z][a-z]{2,15}+)*+(?:[-_.](?=[a-z])|\Z))*+")
_SETTING_NAME = re.compile(rf"(?:-D)?{NAME.pattern}|[A-Z]{{1,20}}+(?:_[A-Z]{{1,20}}+)*+", re.ASCII)
_REFERENCE = re.compile(r"\$\([A-Z_][A-Z0-9_]{0,62}\)")
_TOKEN = re.compile(r"[^-_.,:;=/* ]+")
# A longer integer may be a PIN, unless it is round or a usual port, or its key names a quantity.
_COMMON_INTEGER = re.compile(
    r"\d{1,3}|\d{1,3}0{2,9}|[3589]0\d\d|1024|2048|4096|8192|16384|32768|6553[56]"
    r"|3306|5432|5672|6379|7070|8181|8443|8888|9443|11211|27017|5005[12]",
    re.ASCII,
)
_QUANTITY_KEY = re.compile(
    r"port|listen|bind|timeout|interval|delay|period|duration|ttl|size|limit|max|count|replicas"
    r"|revision|generation|version|threads|workers|connections|retries|bytes|sec(?:ond)?s|millis"
    r"|[-_.](?:ms|min|[ug]id)(?![a-z])",
    re.IGNORECASE,
)
_ADDRESS_TEXT = re.compile(r"[\w.:/,+\[\] -]*")
_URL = re.compile(r"([a-z][a-z0-9+:]{0,30}://[^/@]+)(/.*)?")


@lru_cache(maxsize=4096)
def is_secret_key(key: str) -> bool:
    """Return whether `key` may name a secret. `AUTH_HOST` does not."""
    return classify_key(key) not in _PLAIN_KEY_KINDS and addresses.get_host_key_prefix(key) is None


def is_harmless_value(value: str, key: str) -> bool:
    """Return whether `value`, of the variable, flag or annotation `key`, may be stored."""
    if value.lower() in _SWITCHES:
        return True
    if len(value) > MAX_VALUE_LENGTH or is_secret_key(key):
        return False
    if value.isdecimal():
        is_quantity = _QUANTITY_KEY.search(key) and _SCALAR.fullmatch(value)
        return bool(is_quantity or _COMMON_INTEGER.fullmatch(value))
    return bool(
        _SCALAR.fullmatch(value)
        or has_only_known_words(value, _MAX_PATH_WORDS if is_path(value) else _MAX_WORDS)
        or _is_plain_address(_REFERENCE.sub("host", value), key)
    )


def is_path(value: str) -> bool:
    """Return whether `value` is a path of words. Any of these words may be a secret."""
    return len(value) <= MAX_VALUE_LENGTH and bool(_PATH.fullmatch(value))


def is_flag(argument: str) -> bool:
    """Return whether `argument` is a flag's name. `-pswordfish` is a flag with its value."""
    if not argument.startswith("-") or len(argument) > MAX_VALUE_LENGTH:
        return False
    return bool(_FLAG.fullmatch(argument)) or has_only_known_words(argument)


def is_setting_name(text: str) -> bool:
    """Return whether `text`, which precedes `=` in an argument, names a flag or a setting."""
    return is_flag(text) or (len(text) <= MAX_VALUE_LENGTH and bool(_SETTING_NAME.fullmatch(text)))


def has_only_known_words(value: str, max_word_count: int = _MAX_WORDS) -> bool:
    """Return whether `value` is a few known words and digits, besides `$(NAME)` references."""
    word_count = digit_count = 0
    for token in _TOKEN.findall(_REFERENCE.sub("/", value)):
        if token.isdecimal():
            digit_count += len(token)
        elif token.lower() in _KNOWN_WORDS:
            word_count += 1
        else:
            return False
    return word_count <= max_word_count and digit_count <= _MAX_DIGITS


def find_harmless_addresses(text: str, key: str) -> list[addresses.Address]:
    """Return the addresses in `text`, except those whose host may be a misplaced secret."""
    return [
        address
        for address in addresses.find_addresses(text, key)
        if not address.host or _has_harmless_host(address, text)
    ]


def _has_harmless_host(address: addresses.Address, text: str) -> bool:
    host = address.host
    if host not in text:  # it has capitals, as generated text does
        return bool(address.scheme and NAME.fullmatch(host))
    return bool(address.scheme or address.port or "." in host or NAME.fullmatch(host))


def _is_plain_address(value: str, key: str) -> bool:
    """Return whether `value` consists of addresses, with no credential, query or unknown path."""
    if not _ADDRESS_TEXT.fullmatch(value):
        return False
    plain_addresses = find_harmless_addresses(value, key)
    if url := _URL.fullmatch(value):
        is_plain_path = has_only_known_words(re.sub(r"/v\d\b", "/", url[2] or ""))
        return is_plain_path and url[1] == addresses.format_addresses(plain_addresses)
    return bool(plain_addresses) and re.split("[, ] ?", value) == [
        address.authority for address in plain_addresses
    ]
