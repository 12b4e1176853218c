"""Tests for sessions that take their credentials from a mounted Secret."""

import shutil
import ssl
import subprocess

import pytest

from cclh.collectors.core import connections, settings
from cclh.errors import BackendError


@pytest.fixture
def open_session(tmp_path):
    """A function that adds `keys` to a Secret directory, and returns a session that uses it."""
    secret_directory = tmp_path / "secret"
    secret_directory.mkdir()

    def connect_with_secret(url, keys, name="Prometheus"):
        for key, value in keys.items():
            (secret_directory / key).write_text(value)
        backend = settings.BackendSettings(url=url, tenant="plain", secret_dir=secret_directory)
        return connections.connect_backend(name, backend, settings.Limits(), None)

    return connect_with_secret


@pytest.mark.parametrize(
    ("name", "keys", "headers"),
    [
        (
            "Prometheus",
            {"token": "t0k\n"},
            {"Authorization": "Bearer t0k", "X-Scope-OrgID": "plain", "THANOS-TENANT": "plain"},
        ),
        (
            "Loki",
            {"username": "me", "password": "pä:ss\r\n"},
            {"Authorization": "Basic bWU6cMOkOnNz"},
        ),
        ("Jaeger", {"tenant": "a|b"}, {"x-tenant": "a|b"}),
        ("Tempo", {"header.X-Api-Key": "k"}, {"X-Api-Key": "k", "X-Scope-OrgID": "plain"}),
    ],
)
def test_connect_backend_converts_secret_keys_to_headers(
    serve, open_session, monkeypatch, tmp_path, name, keys, headers
):
    (tmp_path / "netrc").write_text("default login someone password else")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server = serve(lambda call: "")
    open_session(server.url, keys, name).fetch_bytes("/")
    assert headers.items() <= server.calls[0].headers.items()


def test_connect_backend_uses_rotated_token_and_masks_echoed_token(serve, open_session):
    def handle_request(call):
        token = call.headers["Authorization"].split()[1]
        return "welcome" if token == "fresh" else (401, f"{token} has expired")

    server = serve(handle_request)
    with pytest.raises(BackendError, match=r"401: \[masked\] has expired; check the credentials"):
        open_session(server.url, {"token": "stale"}).fetch_bytes("/")
    assert open_session(server.url, {"token": "fresh"}).fetch_bytes("/") == b"welcome"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"tokn": "hunter2"}, "none of the keys"),
        ({"token": ""}, "token is empty"),
        ({"password": "hunter2"}, "password but no username"),
        ({"token": "hunter2\nX-Admin: yes"}, "one line"),
    ],
)
def test_connect_backend_rejects_invalid_secret_without_revealing_it(open_session, keys, cause):
    with pytest.raises(BackendError, match=cause) as raised:
        open_session("http://127.0.0.1", keys)
    assert "hunter2" not in str(raised.value)


def test_connect_backend_uses_private_ca_and_client_certificate(serve, open_session, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    url = serve(lambda call: "welcome", tls).url
    with pytest.raises(BackendError, match=r"not trusted.*ca\.crt"):
        open_session(url, {"tenant": "a"}).fetch_bytes("/")
    with pytest.raises(BackendError):
        open_session(url, {"ca.crt": certificate.read_text()}).fetch_bytes("/")
    client_certificate = {"tls.crt": certificate.read_text(), "tls.key": key.read_text()}
    assert open_session(url, client_certificate).fetch_bytes("/") == b"welcome"


@pytest.mark.parametrize(
    ("url", "is_compressed"),
    [("http://jaeger.tracing:16686", False), ("http://localhost:16686", True), ("https://j", True)],
)
def test_connect_backend_disables_gzip_only_for_in_cluster_http(url, is_compressed):
    backend = settings.BackendSettings(url=url)
    with connections.connect_backend("Jaeger", backend, settings.Limits(), None) as session:
        assert ("gzip" in session.headers["Accept-Encoding"]) == is_compressed
