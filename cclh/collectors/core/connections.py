"""Builds an HTTP session from a backend's settings and its mounted Secret.

The Secret is read on every call, so the next collection uses a rotated credential.
"""

import base64
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cclh.api.reasons import ConditionReason
from cclh.clients import http_session
from cclh.clients.kubernetes.kubeconfig import ClusterCredentials
from cclh.collectors.core import settings
from cclh.errors import BackendError, InputError

SECRET_KEYS = ("token", "username", "password", "ca.crt", "tls.crt", "tls.key", "tenant")
_LOOPBACK_URL = re.compile(r"http://(localhost|127\.|\[::1\])")
_TENANT_HEADERS = {
    "Prometheus": ("X-Scope-OrgID", "THANOS-TENANT"),
    "Jaeger": ("x-tenant",),
    "Tempo": ("X-Scope-OrgID",),
    "Loki": ("X-Scope-OrgID",),
}


def require_prometheus(config: settings.CollectorSettings) -> None:
    """Raise InputError if `config` has no Prometheus URL."""
    if not config.prometheus.url:
        raise InputError(
            "no Prometheus is configured; set prometheus.url",
            reason=ConditionReason.PROMETHEUS_NOT_CONFIGURED,
        )


def connect_backend(
    name: str,
    backend: settings.BackendSettings,
    limits: settings.Limits,
    credentials: ClusterCredentials | None,
) -> http_session.HttpSession:
    """Return a session with the tenant, credentials and TLS files of `backend`.

    `name` is "Prometheus", "Jaeger", "Tempo" or "Loki". If `backend.url` points to the API server's
    service proxy, the session authenticates with the cluster `credentials`. An invalid Secret
    raises `BackendError`.
    """
    secret_values = _read_secret(name, backend.secret_dir) if backend.secret_dir else {}
    tenant = secret_values.get("tenant", backend.tenant)
    headers = dict.fromkeys(_TENANT_HEADERS[name], tenant) if tenant else {}
    secret_headers = {
        key.removeprefix("header."): value
        for key, value in secret_values.items()
        if key.startswith("header.")
    }
    if "token" in secret_values:
        secret_headers["Authorization"] = f"Bearer {secret_values['token']}"
    elif "username" in secret_values:
        basic_credentials = (
            f"{secret_values['username']}:{secret_values.get('password', '')}".encode()
        )
        secret_headers["Authorization"] = f"Basic {base64.b64encode(basic_credentials).decode()}"
    headers |= secret_headers
    for header, value in headers.items():
        if not re.fullmatch(r"[\w-]+", header, re.ASCII) or not re.fullmatch(r"[ -~]+", value):
            raise _make_credentials_error(
                name, f"the {header} header must be one line of ASCII text"
            )
    if credentials is not None and credentials.is_proxy_url(backend.url):
        return credentials.open_session(limits.timeouts, name, backend.url, headers)
    # Inside a cluster, gzip costs more time than it saves. It stays enabled for spans and logs
    # through a port-forward (a loopback URL), where bandwidth is the limit.
    is_port_forwarded = name != "Prometheus" and _LOOPBACK_URL.match(backend.url)
    if backend.url.startswith("http:") and not is_port_forwarded:
        headers = {"Accept-Encoding": "identity"} | headers
    tls_options: dict[str, Any] = {}
    if backend.secret_dir and "ca.crt" in secret_values:
        tls_options["verify"] = str(backend.secret_dir / "ca.crt")
    if backend.secret_dir and "tls.crt" in secret_values:
        tls_options["cert"] = (
            str(backend.secret_dir / "tls.crt"),
            str(backend.secret_dir / "tls.key"),
        )
    secrets = [
        secret_values.get("password", ""),
        *(value.split()[-1] for value in secret_headers.values()),
    ]
    return http_session.HttpSession(
        name, backend.url, limits.timeouts, headers=headers, secrets=secrets, **tls_options
    )


def _read_secret(name: str, directory: Path) -> Mapping[str, str]:
    """Return the validated values of the Secret mounted at `directory`, by key."""
    try:
        secret_values = {
            file.name: file.read_text("utf-8-sig", errors="replace").strip()
            for file in directory.iterdir()
            if file.name in SECRET_KEYS or file.name.startswith("header.")
        }
    except OSError as error:
        raise _make_credentials_error(name, f"{error.filename}: {error.strerror}") from error
    if not secret_values:
        raise _make_credentials_error(
            name, f"{directory} has none of the keys {', '.join(SECRET_KEYS)} or header.NAME"
        )
    for key, value in secret_values.items():
        if not value:
            raise _make_credentials_error(name, f"{directory / key} is empty")
    for key, required_key in (
        ("password", "username"),
        ("tls.crt", "tls.key"),
        ("tls.key", "tls.crt"),
    ):
        if key in secret_values and required_key not in secret_values:
            raise _make_credentials_error(name, f"{directory} has {key} but no {required_key}")
    if "token" in secret_values and "username" in secret_values:
        raise _make_credentials_error(
            name, f"{directory} has both token and username; expected only one of them"
        )
    return secret_values


def _make_credentials_error(name: str, problem: str) -> BackendError:
    return BackendError(f"{name}'s credentials are invalid: {problem}")
