"""The HTTP session that all collectors use: bounded retries, timeouts and response sizes.

Every failure is raised as `RequestFailed`, whose message contains no credentials.
"""

import functools
import io
import math
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import polars as pl
import requests
import requests.adapters
import urllib3
from pydantic_core import from_json

from cclh.clients import tls
from cclh.clients.timeouts import Timeouts
from cclh.errors import BackendError
from cclh.utils import masking

# The sizes, durations and counts below are guesses, unless a comment derives them.
MAX_RESPONSE_BYTES = 128 * 2**20
# A session reads only one response above this size at a time, which bounds the memory that
# concurrent endless responses can use.
LARGE_RESPONSE_BYTES = 16 * 2**20
CONNECT_TIMEOUT_SECONDS = 4.0
# Concurrent requests per source. Prometheus runs at most 20 queries at once for all its clients.
CONCURRENCY = 6
# After this many consecutive failures, a session sends no more requests to its backend.
MAX_CONSECUTIVE_FAILURES = 2 * CONCURRENCY
# The exceptions that parsing a payload of the wrong structure can raise.
PARSE_ERRORS = (
    ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError,
    pl.exceptions.PolarsError,
)  # fmt: skip
_MAX_ERROR_BODY_BYTES = 8192
_READ_CHUNK_BYTES = 2**18
_MAX_POOL_CONNECTIONS = 4 * CONCURRENCY
_MIN_TIMEOUT_SECONDS = 0.001  # urllib3 rejects a timeout of 0
# How many characters of a backend's error text are masked, and how many of those are shown.
_MAX_MASKED_LENGTH = 2000
_MAX_QUOTED_LENGTH = 240
_RETRY_DELAYS_SECONDS = (0, 0.4)  # one per retry
_RETRYABLE_STATUSES = (None, 408, 429, 500, 502, 503, 504)  # None: the connection failed
_HINTS_BY_STATUS = {
    401: "check the credentials, which may have expired, and the tenant if it needs one",
    403: "check the credentials' permissions",
    404: "check the URL's path prefix",
}


class RequestFailed(BackendError):
    """A failed HTTP request. The message is `problem`, followed by `hint` if there is one.

    `status` is the HTTP status of an error response, or None. `hint` is generic advice that a
    caller may replace.
    """

    def __init__(self, problem: str, status: int | None = None, hint: str | None = None) -> None:
        super().__init__(f"{problem}; {hint}" if hint else problem)
        self.problem, self.status, self.hint = problem, status, hint


class ResponseTooLarge(RequestFailed):
    """A response exceeded `MAX_RESPONSE_BYTES`. The request is not retried."""


class HttpSession(requests.Session):
    """A session with the backend `name` at the base `url`, for one collection.

    All requests must finish within `timeouts.session_seconds` of the session's creation. Each of
    `secrets` is masked in error messages. `verify` and `cert` are as in `requests`, and
    `server_name` overrides the host name that the server's certificate must match. Failures
    other than `ResponseTooLarge` are raised as `error_type`.
    """

    def __init__(
        self,
        name: str,
        url: str,
        timeouts: Timeouts,
        *,
        headers: Mapping[str, str] | None = None,
        secrets: Iterable[str] = (),
        verify: str | bool = True,
        cert: tuple[str, str] | None = None,
        server_name: str | None = None,
        error_type: type[RequestFailed] = RequestFailed,
    ) -> None:
        super().__init__()
        self.name, self.url, self.timeouts = name, url, timeouts
        self._error_type = error_type
        self.headers.update({"User-Agent": "cclh", **(headers or {})})
        # Resolve the environment's proxy and CA bundle once. Disabling `trust_env` afterwards keeps
        # `requests` from reading ~/.netrc.
        environment_settings = self.merge_environment_settings(url, {}, None, verify, None)
        self.proxies = environment_settings["proxies"]
        self.verify, self.cert = environment_settings["verify"], cert
        self.trust_env = False
        # Called with each HTTP 200 response.
        self.response_callbacks: list[Callable[[requests.Response], None]] = []
        self._secrets = [secret for secret in secrets if secret]
        self._deadline = time.monotonic() + timeouts.session_seconds
        self._large_response_lock = threading.Lock()
        self._recent_failures: list[str] = []  # messages since the last success
        self._adapter = tls.NonStrictTlsAdapter(pool_maxsize=_MAX_POOL_CONNECTIONS)
        if server_name:
            self._adapter.poolmanager.connection_pool_kw["server_hostname"] = server_name

    def get_adapter(self, url: str) -> requests.adapters.BaseAdapter:
        return self._adapter

    def close(self) -> None:
        self._adapter.close()

    def wait_for_data(self, seconds: float) -> None:
        """Sleep for `seconds`, and extend the session's deadline by the same duration."""
        self._deadline += seconds
        time.sleep(seconds)

    def fetch_bytes(
        self, path: str, params: Mapping[str, Any] | None = None, **options: Any
    ) -> bytes:
        """GET `path`, relative to the base URL, and return the response body."""
        return self.request("GET", self.url + path, params=params, **options).content

    def fetch_json(self, path: str, params: Mapping[str, Any] | None = None, **options: Any) -> Any:
        """GET `path`, relative to the base URL, and return the parsed JSON body."""
        with self.wrap_parse_errors():
            # Loki returns the bytes of a log line even if they are invalid UTF-8.
            return from_json(self.fetch_bytes(path, params, **options).decode(errors="replace"))

    @contextmanager
    def wrap_parse_errors(self) -> Iterator[None]:
        """Convert `PARSE_ERRORS` in the `with` block to `RequestFailed`.

        Wrap code that parses a response in this: a wrong URL can return a login page or another
        API's JSON with HTTP 200.
        """
        try:
            yield
        except PARSE_ERRORS as error:
            if re.search("NaN|(?i:inf)'|infinity", str(error)):
                raise self.make_error(
                    "returned NaN or infinity; expected a finite number"
                ) from error
            raise self.make_error(
                "returned a response that cannot be parsed", hint="check the URL"
            ) from error

    def make_error(
        self, problem: str, status: int | None = None, hint: str | None = None
    ) -> RequestFailed:
        """Return an error that prefixes `problem` with the backend's name and URL."""
        return self._error_type(f"{self.name} at {self.url} {problem}", status, hint)

    def sanitize_text(self, text: str) -> str:
        """Return the backend's `text` as one short, printable line with credentials masked."""
        for secret in self._secrets:
            text = text.replace(secret, "[masked]")
        printable = "".join(
            char if char.isprintable() else " "
            for char in masking.mask_text(text[:_MAX_MASKED_LENGTH])
        )
        return " ".join(printable.split())[:_MAX_QUOTED_LENGTH]

    def request(self, method: Any, url: Any, *args: Any, **options: Any) -> requests.Response:
        """Send a request with retries, and return its fully read HTTP 200 response.

        The `timeout` option (default `timeouts.request_seconds`) covers all attempts, including
        reading the body. Any other status or failure raises `RequestFailed`.
        """
        remaining_seconds = self._deadline - time.monotonic()
        if remaining_seconds <= 0:
            raise self.make_error(
                f"exceeded limits.sourceSeconds ({self.timeouts.session_seconds:g} s)"
            )
        if len(failures := self._recent_failures[:]) >= MAX_CONSECUTIVE_FAILURES:
            raise self._error_type(failures[-1])
        timeout_seconds = min(
            options.pop("timeout", None) or self.timeouts.request_seconds, remaining_seconds
        )
        deadline = time.monotonic() + timeout_seconds
        # Following a redirect would send the credential headers to an unconfigured host.
        options |= {"stream": True, "allow_redirects": False, "verify": self.verify}
        send_request = functools.partial(super().request, method, url, *args, **options)
        # urllib3's retries are not used: they have no deadline, and they read an error response to
        # its end, even an endless one.
        retry_delays = iter(_RETRY_DELAYS_SECONDS)
        while True:
            try:
                return self._send_once(send_request, deadline, timeout_seconds)
            except RequestFailed as error:
                if error.status not in _RETRYABLE_STATUSES:
                    raise
                retry_delay = next(retry_delays, math.inf)
                if (
                    isinstance(error, ResponseTooLarge)
                    or time.monotonic() + retry_delay >= deadline
                ):
                    self._recent_failures.append(str(error))
                    raise
            time.sleep(retry_delay)

    def _send_once(
        self,
        send_request: Callable[..., requests.Response],
        deadline: float,
        timeout_seconds: float,
    ) -> requests.Response:
        remaining_seconds = max(deadline - time.monotonic(), _MIN_TIMEOUT_SECONDS)
        try:
            with send_request(
                timeout=(min(CONNECT_TIMEOUT_SECONDS, remaining_seconds), remaining_seconds)
            ) as response:
                response._content = self._read_body(response, deadline)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise self.make_error(_describe_connection_error(error, timeout_seconds)) from error
        if response.status_code != 200:
            raise self._make_status_error(response)
        self._recent_failures.clear()
        for callback in self.response_callbacks:
            callback(response)
        return response

    def _read_body(self, response: requests.Response, deadline: float) -> bytes:
        """Return the decompressed body, within `deadline` (monotonic) and the size limit."""
        with ExitStack() as lock_stack, io.BytesIO() as body:
            is_large = False
            while chunk := response.raw.read1(_READ_CHUNK_BYTES, decode_content=True):
                body.write(chunk)
                if response.status_code != 200 and body.tell() > _MAX_ERROR_BODY_BYTES:
                    break
                if body.tell() > MAX_RESPONSE_BYTES:
                    problem = f"returned a response of more than {MAX_RESPONSE_BYTES // 2**20} MiB"
                    raise ResponseTooLarge(str(self.make_error(problem)))
                if body.tell() > LARGE_RESPONSE_BYTES and not is_large:
                    is_large = lock_stack.enter_context(self._large_response_lock)
                if time.monotonic() > deadline:
                    raise TimeoutError
            return body.getvalue()

    def _make_status_error(self, response: requests.Response) -> RequestFailed:
        """Build the error for a non-200 `response`, with the reason from its body."""
        status = response.status_code
        text = response.content[:_MAX_ERROR_BODY_BYTES].decode(errors="replace")
        try:
            body = from_json(text)
            reason = body.get("message") or body.get("errors") or body["error"]
            # Jaeger nests the reason: {"error": {"message": ...}} in v3, and {"errors": [{"msg":
            # ...}]} in v1.
            reason = reason[0] if isinstance(reason, list) else reason
            if isinstance(reason, dict):
                reason = reason.get("message") or reason["msg"]
            text = str(reason)
        except ValueError, LookupError, AttributeError, RecursionError:
            text = "" if text.lstrip().startswith("<") else text
        hint = (
            "redirects are not followed, so set the final URL"
            if response.is_redirect
            else _HINTS_BY_STATUS.get(status)
        )
        problem = f"returned HTTP {status}: {self.sanitize_text(text) or 'no reason given'}"
        return self.make_error(problem, status, hint)


def _describe_connection_error(error: BaseException, timeout_seconds: float) -> str:
    """Describe the root cause of `error`. The outer exceptions repeat the URL and its query."""
    while (cause := error.__cause__ or error.__context__) and not isinstance(error, ssl.SSLError):
        error = cause
    if isinstance(error, TimeoutError):
        return f"timed out (limit {timeout_seconds:.3g} s)"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"is not trusted: {error.verify_message}; check its CA certificate (ca.crt)"
    if isinstance(error, ssl.SSLError):
        return f"failed the TLS handshake: {error.reason or 'unusable certificate or key'}"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be reached: {error.strerror}"
    return f"sent an incomplete response ({type(error).__name__})"
