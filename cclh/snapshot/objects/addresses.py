"""Finds the network addresses in configuration text, such as a ConfigMap's values.

The result is stored in place of the text, so it holds no credential, path or query. Text that only
resembles an address (`admin:1234`) counts only under a key that names one, such as `DB_HOST`.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from cclh.utils.masking.keys import KeyKind, classify_key

MAX_PORT = 65535
_SECRET_KINDS = (KeyKind.PASSWORD, KeyKind.AUTHORIZATION, KeyKind.COOKIE, KeyKind.TOKEN)
# The authority of these URLs is a bucket, a path or a key into a secret store.
_NON_NETWORK_SCHEMES = frozenset(
    {"file", "unix", "sqlite", "s3", "s3a", "gs", "classpath", "env", "vault", "secret", "otpauth"}
)
_KEYWORD_VALUES = frozenset({"true", "false", "null", "none", "yes", "no", "on", "off", "auto"})

_HOST = r"(?:[A-Za-z0-9][\w-]{0,62}(?:\.[\w-]{1,63}){0,15}\.?|\[[0-9A-Fa-f:.]{2,45}\])"
_HOST_PORT = re.compile(rf"({_HOST})(?::(\d{{1,5}}))?", re.ASCII)
_AUTHORITY_END = re.compile(r"[/?#;)}>\"'\\<|]|\Z")
_IPV4 = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
# A key is group 2 or 3. The lookbehinds allow one attempt per word, which keeps the scan linear.
_TOKEN = re.compile(
    r"(?<![\w+])([A-Za-z][A-Za-z0-9+]{0,30}):/{2,3}"
    r"|(?<![\w.-])([\w.-]{1,200})[\"']?(?:[ \t]{0,40}=|[ \t]?:(?![\w/$]))"
    r"|(?<![^\s{;])(--[\w.-]{1,200}|-h|server|(?:proxy|grpc|fastcgi|uwsgi|memcached)_pass"
    r"|reverse_proxy|replicaof|requirepass|masterauth|password)[ \t](?![ \t]*=)"
    r"|@tcp\(|jdbc:oracle:\w+:"
    r"|(?<![\w.@:/-])(?=(?:[a-z0-9-]{1,63}\.){2,3}svc\b)",
    re.ASCII,
)
_VALUE = re.compile(
    r"""[ \t]*(?:"([^"]*)"?|'([^']*)'?|\[(?=[\s"'\w])([^\[\]]*)\]?|([^\s;]{0,2000}))"""
)
_SECRET_END = re.compile(r";| --?[a-z]")
_GO_USER_INFO = re.compile(r"(?<!\S)\S*(?=@tcp\()")
_HAPROXY_SERVER = re.compile(r"server[ \t]+[\w.-]+[ \t]+([\w.-]+:\d+)")
_SQL_SERVER = re.compile(r"\A([\w.:-]+),(\d{1,5})\Z")
_URL_ENDS = {
    quote: re.compile(rf"[\s{quote}]|[,;](?=[a-z][a-z0-9+]{{0,30}}://)|\Z")
    for quote in ("", '"', "'")
}
_USER_INFO_REMAINDER = re.compile(r" [^\s/=]{0,100}@")
# Spring's `${NAME:default}` and the shell's `${NAME:-default}`
_PLACEHOLDER = re.compile(r"\$\{([\w.-]{1,200}):-?([^{}]{1,500})\}")
_KEY_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_HOST_KEY = re.compile(
    r"(.*?)_?(?:hosts?|hostnames?|host_name|addrs?|address(?:es)?|servers?|endpoints?|brokers?"
    r"|urls?|uris?|upstreams?|backends?|targets?|_nodes|seeds|contact_points|source"
    r"|(?:proxy|grpc|fastcgi|uwsgi|memcached)_pass|reverse_proxy|replicaof|^_h)"
)
_PORT_KEY = re.compile(r"(.*?)_?(?:_port|_pgport)(?:_number|_value)?")


class Address(NamedTuple):
    """A network address. `host` is empty for a setting that holds only a port."""

    scheme: str | None
    host: str
    port: int | None

    @property
    def authority(self) -> str:
        return self.host if self.port is None else f"{self.host}:{self.port}"


def format_addresses(addresses: Iterable[Address]) -> str:
    """Return one line for each of `addresses`. `find_addresses` parses the result back."""
    return "\n".join(_format_address(address) for address in addresses)


def _format_address(address: Address) -> str:
    if address.scheme:
        return f"{address.scheme}://{address.authority}"
    return f"host={address.authority}" if address.host else f"port={address.port}"


def find_addresses(text: str, key: str = "") -> list[Address]:
    """Return the distinct addresses in `text`, which is the value of the setting or file `key`."""
    if is_secret_key(key):
        return []
    if get_port_key_prefix(key) is not None and (
        port := parse_port(text.strip().removeprefix("port="))
    ):
        return [Address(None, "", port)]
    if get_host_key_prefix(key) is not None and (hosts := _parse_host_setting(text, key)):
        return list(dict.fromkeys(hosts))
    if "${" in text:
        text = _PLACEHOLDER.sub(lambda match: "" if is_secret_key(match[1]) else match[2], text)
    return list(dict.fromkeys(_Scanner().scan_text(text)))


def parse_address(text: str, scheme: str | None = None) -> Address | None:
    """Parse `text` if all of it is `HOST` or `HOST:PORT`."""
    match = _HOST_PORT.fullmatch(text)
    if match is None or (match[2] and not parse_port(match[2])):
        return None
    host = match[1].lower().removesuffix(".")
    is_number = host[0].isdigit() and "-" not in host and not host.rpartition(".")[2].isalpha()
    if host in _KEYWORD_VALUES or (is_number and not _IPV4.fullmatch(host)):
        return None
    return Address(scheme, host, int(match[2]) if match[2] else None)


def parse_address_list(text: str, scheme: str | None = None) -> list[Address]:
    """Parse `text` if all of it is a comma-separated list of `HOST` or `HOST:PORT`."""
    addresses = [parse_address(item.strip(" \n\"'"), scheme) for item in text.split(",")]
    return [address for address in addresses if address] if all(addresses) else []


def _parse_host_setting(text: str, key: str) -> list[Address]:
    """Parse the hosts in `text`. Under a URL's `key`, a single word is not an address."""
    hosts = parse_address_list(text)
    if key.lower().endswith(("url", "urls", "uri", "uris")):
        return [address for address in hosts if address.port or "." in address.host]
    return hosts


def parse_port(text: str) -> int | None:
    is_number = text.isascii() and text.isdigit() and len(text) <= len(str(MAX_PORT))
    return int(text) if is_number and 0 < int(text) <= MAX_PORT else None


def is_secret_key(key: str) -> bool:
    return classify_key(key) in _SECRET_KINDS and get_host_key_prefix(key) is None


@lru_cache(maxsize=4096)
def get_host_key_prefix(key: str) -> str | None:
    """Return what precedes the word that makes `key` a host's key: `_db` for `DB_HOST`."""
    match = _HOST_KEY.fullmatch(_normalize_key(key))
    return match[1] if match else None


@lru_cache(maxsize=4096)
def get_port_key_prefix(key: str) -> str | None:
    """Return what precedes the word that makes `key` a port's key: `_db` for `DB_PORT`."""
    name = _normalize_key(key)
    match = _PORT_KEY.fullmatch(name)
    return None if match is None else "_pg" if name == "_pgport" else match[1]


def _normalize_key(key: str) -> str:
    return "_" + "_".join(_KEY_WORDS.findall(key[-200:])).lower()


class _Scanner:
    """Reads YAML, JSON, properties, INI and proxy configuration line by line, without a grammar."""

    def __init__(self) -> None:
        self._addresses: list[Address] = []
        # The host and port settings of the current section, by key prefix.
        self._host_indices: dict[str, int] = {}
        self._ports: dict[str, int] = {}
        self._is_host_list = False
        self._secret_indent: int | None = None  # of the key whose block value is being skipped

    def scan_text(self, text: str) -> list[Address]:
        previous_indent = 0
        for raw_line in text.splitlines():
            line = raw_line.strip()
            indent = len(raw_line) - len(raw_line.lstrip(" \t-"))
            if not line or line.startswith(("#", ";", "//")):
                continue
            if self._secret_indent is not None and indent > self._secret_indent:
                continue
            self._secret_indent = None
            if indent != previous_indent or line.startswith(("[", "- ", "{", "}")):
                self._host_indices, self._ports = {}, {}
            previous_indent = indent
            if self._is_host_list and (hosts := parse_address_list(line.lstrip("- ").rstrip(","))):
                self._addresses += hosts
            else:
                self._is_host_list = False
                self._scan_line(line, indent)
        return self._addresses

    def _scan_line(self, line: str, indent: int) -> None:
        if "@tcp(" in line:
            line = _GO_USER_INFO.sub("", line)
        position = 0
        while position < len(line) and (token := _TOKEN.search(line, position)):
            key = token[2] or token[3]
            if token[1]:
                position = self._read_url(line, token)
            elif key and is_secret_key(key):
                position = self._skip_secret(line, token, indent)
            elif key:
                position = self._read_value(line, token.end(), key)
            else:
                position = self._read_authority(line, token)

    def _skip_secret(self, line: str, token: re.Match[str], indent: int) -> int:
        value = _match_value(line, token.end())
        if value[4] is None:
            return value.end()
        # An unquoted value may hold spaces, so only a semicolon or a command's option ends it.
        if token[0].endswith("=") and (end := _SECRET_END.search(line, token.end())):
            return end.start()
        self._secret_indent = indent
        return len(line)

    def _read_value(self, line: str, start: int, key: str) -> int:
        host_prefix, port_prefix = get_host_key_prefix(key), get_port_key_prefix(key)
        if host_prefix is None and port_prefix is None:
            return start
        match = _match_value(line, start)
        value = match[match.lastindex or 0].rstrip(",}")
        if "://" in value or "@tcp(" in value or "jdbc:" in value:
            return start
        if "@" in value:
            return match.end()
        if host_prefix is not None:
            self._is_host_list = not value
            if key == "server" and (backend := _HAPROXY_SERVER.match(line)):
                value = backend[1]
            value = _SQL_SERVER.sub(r"\1:\2", value)
            hosts = _parse_host_setting(value.removeprefix("tcp:"), key)
            if len(hosts) == 1 and hosts[0].port is None:
                self._host_indices[host_prefix] = len(self._addresses)
            self._addresses += hosts
        elif port_prefix is not None and (port := parse_port(value)):
            self._ports[port_prefix] = port
        self._pair_host_and_port(host_prefix or port_prefix or "")
        return match.end()

    def _pair_host_and_port(self, prefix: str) -> None:
        if prefix in self._host_indices and prefix in self._ports:
            index = self._host_indices.pop(prefix)
            self._addresses[index] = self._addresses[index]._replace(port=self._ports.pop(prefix))

    def _read_url(self, line: str, token: re.Match[str]) -> int:
        end = _find_word_end(line, token)
        url, scheme = line[token.end() : end], token[1].lower()
        is_path = token[0].endswith("///") and scheme not in ("dns", "xds")
        if not is_path and scheme not in _NON_NETWORK_SCHEMES:
            # A space in a password would otherwise make the user name a host.
            if "@" not in url and "/" not in url and _USER_INFO_REMAINDER.match(line, end):
                return len(line)
            self._addresses += _parse_url(url, scheme)
        return end

    def _read_authority(self, line: str, token: re.Match[str]) -> int:
        """Read the address of a Go or Oracle data source name, or a cluster DNS name."""
        end = _find_word_end(line, token)
        text = line[token.end() : end]
        if token[0].startswith("jdbc"):
            text = ":".join(text.rpartition("@")[2].lstrip("/").split(":")[:2])
        self._addresses += _parse_url(text, None)
        return max(end, token.end() + 1)


def _match_value(line: str, start: int) -> re.Match[str]:
    match = _VALUE.match(line, start)
    assert match is not None  # the pattern matches the empty string
    return match


def _find_word_end(line: str, token: re.Match[str]) -> int:
    """Return where the URL that starts with `token` ends: at a space or its closing quote."""
    quote = line[token.start() - 1] if token.start() else ""
    match = _URL_ENDS.get(quote, _URL_ENDS[""]).search(line, token.end())
    assert match is not None  # the pattern matches the end of the line
    return match.start()


def _parse_url(url: str, scheme: str | None) -> Iterator[Address]:
    """Yield the hosts of `url`, which starts after the scheme."""
    user_info, separator, remainder = url.rpartition("@")
    if separator and _AUTHORITY_END.split(user_info, maxsplit=1)[0] != user_info:
        # The `@` is in the path or the query, or else a password holds an unescaped delimiter.
        authority = _AUTHORITY_END.split(user_info, maxsplit=1)[0]
        if "@" in authority or ":" not in authority or parse_address(authority):
            return
    authority = _AUTHORITY_END.split(remainder, maxsplit=1)[0]
    yield from parse_address_list(authority.rstrip(",:"), scheme)
