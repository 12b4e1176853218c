"""Loads credentials for the API server from a kubeconfig or the pod's service account."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kubernetes
import yaml

from cclh.api.reasons import ConditionReason
from cclh.clients import http_session
from cclh.clients.kubernetes.errors import ApiError
from cclh.clients.kubernetes.paths import build_resource_path
from cclh.clients.timeouts import Timeouts
from cclh.errors import BackendError

_MAX_LISTED_CONTEXTS = 10  # a guess that keeps an error message short


@dataclass(frozen=True)
class ClusterCredentials:
    """The API server's address and credentials, as a `kubernetes.client.Configuration`."""

    configuration: Any
    namespace: str | None = None  # the default namespace of the kubeconfig context
    context: str | None = None
    # The namespaces of all contexts with the same cluster.
    context_namespaces: tuple[str, ...] = ()

    @property
    def host(self) -> str:
        return str(self.configuration.host).rstrip("/")

    def get_authorization_header(self) -> str | None:
        """Return the Authorization header, after refreshing the token if it is due."""
        header: str | None = self.configuration.auth_settings().get("BearerToken", {}).get("value")
        return header

    def build_proxy_url(self, namespace: str, service: str, port: int) -> str:
        """Return the URL at which the API server proxies `port` of `service`."""
        path = build_resource_path("v1", "services", namespace, f"{service}:{port}", "proxy")
        return self.host + path

    def is_proxy_url(self, url: str) -> bool:
        return url.startswith(f"{self.host}/api/v1/namespaces/")

    def open_session(
        self,
        timeouts: Timeouts,
        name: str = "The Kubernetes API",
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> http_session.HttpSession:
        """Open an authenticated session to `url`, which defaults to the API server.

        `name` identifies the service in error messages. A session to the API server itself raises
        `ApiError`, and one to a proxied backend raises `RequestFailed`.
        """
        config = self.configuration
        token = self.get_authorization_header()
        session = http_session.HttpSession(
            name,
            url or self.host,
            timeouts,
            headers={**(headers or {}), **({"Authorization": token} if token else {})},
            secrets=token.split()[-1:] if token else (),
            verify=config.verify_ssl and (config.ssl_ca_cert or True),
            cert=(config.cert_file, config.key_file) if config.cert_file else None,
            server_name=config.tls_server_name,
            error_type=http_session.RequestFailed if url else ApiError,
        )
        if config.proxy:
            session.proxies = {"http": config.proxy, "https": config.proxy}
        return session


def load_credentials(
    kubeconfig: Path | None = None, context: str | None = None
) -> ClusterCredentials:
    """Load credentials as kubectl does: from a kubeconfig, or else the pod's service account.

    `kubeconfig` defaults to $KUBECONFIG or ~/.kube/config, and `context` to the current context.
    Raises BackendError if no credentials can be loaded.
    """
    configuration = kubernetes.client.Configuration()
    configuration.proxy = None  # requests reads the environment's proxy settings itself
    path = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    has_file = any(Path(part).expanduser().is_file() for part in path.split(os.pathsep))
    try:
        if has_file:
            return _load_kubeconfig(path, context, configuration)
        if kubeconfig or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise _build_login_error(path, "there is no such file")
        kubernetes.config.load_incluster_config(configuration)
        return ClusterCredentials(configuration)
    except kubernetes.config.ConfigException as error:
        raise _build_login_error(path, str(error).split(" in ")[0]) from error
    except (yaml.YAMLError, OSError, *http_session.PARSE_ERRORS) as error:
        raise _build_login_error(path, "it is not readable as a kubeconfig") from error


def _load_kubeconfig(path: str, context: str | None, configuration: Any) -> ClusterCredentials:
    """Load `context` into `configuration`, and return the credentials."""
    merger = kubernetes.config.kube_config.KubeConfigMerger(path)
    # With several files, kubectl uses the first current-context and the client library the last.
    current_contexts = (file.get("current-context") for file in merger.config_files.values())
    if context is None:
        context = next(filter(None, current_contexts), None)
    context_names = [entry["name"] for entry in merger.config["contexts"]]
    if context not in context_names:
        problem = (
            "it has no current context" if context is None else f"it has no context {context!r}"
        )
        listed_names = ", ".join(context_names[:_MAX_LISTED_CONTEXTS]) or "none"
        raise _build_login_error(path, f"{problem}; its contexts are: {listed_names}")
    loader = kubernetes.config.kube_config.KubeConfigLoader(
        merger.config, context, config_base_path=None, config_persister=merger.save_changes
    )
    loader.load_and_set(configuration)
    selected = loader.current_context["context"]
    namespaces = {
        str(other["namespace"])
        for entry in loader.list_contexts()
        if (other := entry.get("context") or {}).get("namespace")
        and other.get("cluster") == selected["cluster"]
    }
    namespace = str(selected.get("namespace") or "default")
    return ClusterCredentials(configuration, namespace, context, tuple(sorted(namespaces)))


def _build_login_error(path: str, problem: str) -> BackendError:
    return BackendError(
        f"cannot log in to Kubernetes with {path}: {problem}",
        reason=ConditionReason.CLUSTER_UNAVAILABLE,
    )
