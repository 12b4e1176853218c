"""Tests for the HTTP session's error handling, limits and retries."""

import gzip
import itertools
import threading

import pytest

from cclh.clients import http_session
from cclh.collectors.core import result
from cclh.errors import BackendError
from lab import metricstore
from tests.support import kubernetes_objects


def make_raw_responder(*chunks):
    """Return a responder that writes the iterables of bytes in `chunks` to the socket."""

    def handle_request(call):
        for chunk in itertools.chain(*chunks):
            call.handler.wfile.write(chunk)

    return handle_request


OK_STATUS_LINE = b"HTTP/1.0 200 OK\r\n"


@pytest.mark.parametrize(
    ("handle_request", "cause"),
    [
        (lambda call: (500, "<html>oops</html>"), "returned HTTP 500: no reason given"),
        (
            lambda call: (429, "too many \x1b[31mrequests"),
            r"returned HTTP 429: too many \[31mrequests",
        ),
        (lambda call: "<html>Log in</html>", "cannot be parsed"),
        (lambda call: None, "incomplete response"),
        (
            make_raw_responder([OK_STATUS_LINE, b"Content-Length: 99\r\n\r\n{"]),
            "incomplete response",
        ),
        (
            make_raw_responder([OK_STATUS_LINE, b"\r\n"], itertools.repeat(b" " * 2**16)),
            "more than 1 MiB",
        ),
        (
            make_raw_responder(
                [OK_STATUS_LINE, b"Content-Encoding: gzip\r\n\r\n", gzip.compress(bytes(2**24))]
            ),
            "more than 1 MiB",
        ),
        (
            make_raw_responder([b"HTTP/1.0 500 No\r\n\r\n"], itertools.repeat(b"no " * 2**10)),
            "returned HTTP 500: no no",
        ),
        (
            make_raw_responder([b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n"]),
            "redirects are not followed",
        ),
    ],
)
def test_fetch_error_names_backend_and_cause(serve, monkeypatch, handle_request, cause):
    monkeypatch.setattr(http_session, "MAX_RESPONSE_BYTES", 2**20)
    server = serve(handle_request)
    with pytest.raises(BackendError, match=f"Backend at {server.url} .*{cause}"):
        kubernetes_objects.make_session(server.url).fetch_json("/")
    assert len(server.calls) <= 3


@pytest.mark.parametrize("sends_slowly", [False, True])
def test_fetch_times_out_on_hanging_or_slow_backend(serve, sends_slowly):
    test_finished = threading.Event()

    def handle_request(call):
        while not test_finished.wait(0.02):
            call.handler.wfile.write((OK_STATUS_LINE + b"\r\n") * sends_slowly)

    with pytest.raises(BackendError, match="timed out"):
        kubernetes_objects.make_session(serve(handle_request).url, request_seconds=0.1).fetch_bytes(
            "/"
        )
    test_finished.set()


def test_fetch_retries_transient_failure(serve):
    responses = iter([(503, ""), {"ok": True}])
    assert kubernetes_objects.make_session(serve(lambda call: next(responses)).url).fetch_json(
        "/"
    ) == {"ok": True}


def test_session_stops_requests_after_consecutive_failures(serve, monkeypatch):
    monkeypatch.setattr(http_session, "_RETRY_DELAYS_SECONDS", ())
    server = serve(lambda call: (429, "slow down"))
    session = kubernetes_objects.make_session(server.url)
    with pytest.raises(BackendError, match="429: slow down"):
        result.run_tasks_concurrently(session.fetch_bytes, ["/"] * 1000, [])
    assert len(server.calls) < http_session.MAX_CONSECUTIVE_FAILURES + http_session.CONCURRENCY


def test_fetch_json_replaces_invalid_utf8(serve):
    server = serve(make_raw_responder([OK_STATUS_LINE, b'\r\n["caf\xe9"]']))
    assert kubernetes_objects.make_session(server.url).fetch_json("/") == ["caf\ufffd"]


def test_session_uses_proxy_from_environment(serve, monkeypatch):
    proxy = serve(lambda call: "relayed")
    monkeypatch.setenv("http_proxy", proxy.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert (
        kubernetes_objects.make_session(serve(lambda call: "direct").url).fetch_bytes("/")
        == b"relayed"
    )


def test_session_sends_no_request_after_source_timeout(serve):
    server = serve(lambda call: "")
    with pytest.raises(BackendError, match="sourceSeconds"):
        kubernetes_objects.make_session(server.url, source_seconds=1e-9).fetch_bytes("/")
    assert server.calls == []


def test_fetch_reports_connection_refused():
    with pytest.raises(BackendError, match="cannot be reached: Connection refused"):
        kubernetes_objects.make_session(
            f"http://127.0.0.1:{metricstore.find_free_port()}"
        ).fetch_bytes("/")
