"""Tests for loading credentials from kubeconfig files."""

from cclh.clients.kubernetes.kubeconfig import load_credentials
from tests.support.fake_backends import handle_prometheus, write_kubeconfig


def test_load_credentials_uses_current_context_of_first_kubeconfig(serve, tmp_path, monkeypatch):
    first, second = serve(handle_prometheus), serve(handle_prometheus)
    paths = (
        write_kubeconfig(tmp_path / "a", "a", a=first),
        write_kubeconfig(tmp_path / "b", "b", b=second),
    )
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, paths)))
    assert load_credentials().host == first.url
