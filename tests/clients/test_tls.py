"""Tests that every client trusts a CA without key usage, as kubectl does, and no other CA."""

import os
import shutil
import ssl
import subprocess

import pytest

from cclh.api.incident import DeliveryState
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.kubeconfig import load_credentials
from cclh.clients.timeouts import Timeouts
from cclh.errors import BackendError
from cclh.operator import config
from cclh.operator.incidents import notifications
from cclh.operator.runtime import watcher
from lab.kubeconfigs import write_kubeconfig
from tests.support import servers

STATUS = {"kind": "Status"}
OPENSSL_REQ = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


@pytest.fixture
def https_url(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    leaf_options = "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"
    for name, options in (("ca", ""), ("untrusted", ""), ("leaf", leaf_options)):
        command = f"{OPENSSL_REQ} -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "leaf.crt", tmp_path / "leaf.key")

    def handle_request(call):
        if call.path == "/garbled":
            os.write(call.handler.connection.fileno(), b"no TLS record" * 10)
        return STATUS

    with servers.run_server(servers.ScriptedServer(handle_request, context)) as server:
        yield server.url


@pytest.fixture
def make_credentials(tmp_path, monkeypatch):
    def load_credentials_with_ca(url, ca_file_name):
        cluster = {"server": url, "certificate-authority": str(tmp_path / ca_file_name)}
        write_kubeconfig(tmp_path / "kubeconfig", cluster, {"token": "credential"})
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        return load_credentials()

    return load_credentials_with_ca


def fetch_root(credentials):
    with credentials.open_session(Timeouts(20, 60)) as session:
        return session.fetch_json("/")


def test_api_clients_trust_ca_without_key_usage(https_url, make_credentials):
    credentials = make_credentials(https_url, "ca.crt")
    assert fetch_root(credentials) == STATUS
    assert resource_client.ApiClient(credentials.configuration).send_request("GET", "/") == STATUS
    watch_context = watcher._get_connection_info().as_ssl_context()
    assert watch_context.check_hostname
    assert not watch_context.verify_flags & ssl.VERIFY_X509_STRICT


@pytest.mark.parametrize(("host", "ca"), [("127.0.0.1", "untrusted.crt"), ("localhost", "ca.crt")])
def test_api_clients_reject_other_ca_or_host_name(https_url, make_credentials, host, ca):
    credentials = make_credentials(https_url.replace("127.0.0.1", host), ca)
    with pytest.raises(BackendError, match="not trusted"):
        fetch_root(credentials)
    with pytest.raises(resource_client.ApiError):
        resource_client.ApiClient(credentials.configuration).send_request("GET", "/")


@pytest.mark.parametrize(
    ("ca", "path", "state"),
    [
        ("ca.crt", "/", DeliveryState.SENT),
        ("untrusted.crt", "/", DeliveryState.PENDING),
        ("ca.crt", "/garbled", DeliveryState.UNKNOWN),
    ],
)
def test_notification_is_retried_only_if_request_was_not_sent(
    https_url, tmp_path, monkeypatch, ca, path, state
):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / ca))
    (tmp_path / "url").write_text(https_url + path)
    webhook = config.WebhookSettings(name="chat", format="generic", secret_dir=tmp_path)
    assert notifications._post_notification(webhook, {})[0] is state
