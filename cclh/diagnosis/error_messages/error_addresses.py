"""Finds the address of the dependency that an error message names."""

import re

from cclh.snapshot.objects.addresses import Address, parse_address

_HOST = r"(?P<host>[A-Za-z0-9][\w.-]{0,252})"
_AUTHORITY = rf"{_HOST}(?::(?P<port>\d{{1,5}}))?"
_HOST_PORT = rf"{_HOST}:(?P<port>\d{{1,5}})"
# In order of precedence. Lines also hold the client's and the DNS server's address, so each
# pattern requires the words that introduce the dependency's.
_PATTERNS = tuple(
    re.compile(pattern.replace('"', r'\\?"'), re.ASCII)
    for pattern in (
        rf'upstream(?:: "\w+://| "){_AUTHORITY}',  # nginx
        rf'server at "{_HOST}"(?: \([\w.:]+\))?, port (?P<port>\d+)',  # libpq
        rf"\(host='{_HOST}', port=(?P<port>\d+)",  # urllib3
        rf'(?:(?:Get|Post|Put|Patch|Delete|Head|request for) "|for url:? \'?|executing [A-Z]+ )'
        rf"https?://(?:[^\s/@]{{1,200}}@)?{_AUTHORITY}",  # Go, Spring, requests, httpx, Feign
        rf"lookup {_HOST}(?: on |: )",  # Go
        r"(?:UnknownHostException:(?! Failed)|ENOTFOUND|EAI_AGAIN|[Rr]esolve host:?|host name"
        rf"|resolution failed for|resolve address|bad address) ['\x22]?{_AUTHORITY}",
        rf"(?:server on|server host|Failed to resolve) '{_AUTHORITY}'",  # MySQL, Netty
        rf"\d: \*\d+ {_HOST} could not be resolved",  # nginx
        rf"(?:dial tcp |\d->|ECONNREFUSED |ETIMEDOUT |EHOSTUNREACH |ipv4:){_HOST_PORT}",
        rf"(?:[Cc]onnect(?:ion|ing)? to|reading from|writing to|refused:) ?{_HOST_PORT}",
        rf"to node -?\d+ \({_HOST_PORT}",  # Kafka
        rf"(?:connect to|Connect call failed \()'? ?{_HOST}(?: port|',) (?P<port>\d+)",
        rf"(?:refused:|timed out:|\() ?{_HOST}/[\d.]{{7,15}}:(?P<port>\d+)",  # Netty, Kafka
        rf"failed to connect to `host={_HOST}",  # pgx
    )
)


def find_error_address(text: str) -> Address | None:
    for pattern in _PATTERNS:
        if match := pattern.search(text):
            host, port = match["host"], match.groupdict().get("port")
            if address := parse_address(f"{host}:{port}" if port else host):
                return address
    return None
