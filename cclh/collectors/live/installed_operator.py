"""Reads the backend settings of an installed operator from its ConfigMap.

A namespace's tenant can pose as its operator, so the content is untrusted: it selects no local
file, and no URL in it is requested with the user's credentials. An in-cluster URL is rewritten to
the API server's service proxy, which does not forward them.
"""

import functools
import ipaddress
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import pydantic

from cclh.api.meta import NAMESPACE_PATTERN
from cclh.clients import http_session
from cclh.clients.kubernetes import reader
from cclh.clients.kubernetes.kubeconfig import ClusterCredentials
from cclh.clients.timeouts import Timeouts
from cclh.collectors.core.settings import CollectorSettings
from cclh.errors import BackendError
from cclh.utils.kubernetes_objects import KubernetesObject
from cclh.utils.schema import SettingsModel

# The release namespace in the installation guide.
DEFAULT_NAMESPACE = "cclh"
# Guesses: where else to search without a cluster-wide permission, and the timeouts of the search.
_OTHER_NAMESPACES = ("monitoring", "observability")
_TIMEOUTS = Timeouts(request_seconds=5, session_seconds=15)
_LABEL_SELECTOR = "app.kubernetes.io/name=cclh"
_CONFIG_KEY = "config.json"
# No dot segments or escapes, which could leave the proxy's path.
_PATH_PREFIX = re.compile(r"(/\w[\w.:~-]*)*", re.ASCII)


class _OtlpSettings(SettingsModel, extra="ignore"):
    secret_dir: str | None = None


class _OperatorSettings(SettingsModel, extra="ignore"):
    """The part of the operator's settings file that the command line uses."""

    backends: CollectorSettings = CollectorSettings()
    watch_namespaces: tuple[str, ...] = ()
    otlp: _OtlpSettings = _OtlpSettings()


@dataclass(frozen=True)
class InstalledOperator:
    """A release of the chart. Each `secret_dir` in `backends` is a path in the operator's pod."""

    namespace: str
    name: str
    backends: CollectorSettings
    has_span_receiver: bool
    watch_namespaces: tuple[str, ...]  # empty: all

    def count_watched(self, namespaces: Sequence[str]) -> int:
        """Return how many of `namespaces` the operator watches."""
        return len(set(namespaces).intersection(self.watch_namespaces or namespaces))

    @property
    def description(self) -> str:
        return f"the operator's ConfigMap {self.namespace}/{self.name}"


def find_operator(
    credentials: ClusterCredentials, namespaces: Sequence[str]
) -> InstalledOperator | None:
    """Return the operator that watches most of `namespaces`, or None if the user can see none.

    A tenant must not select the backends for other namespaces. So an operator must be in a
    well-known namespace, be in the only one of `namespaces`, or have a role in all of them.
    """
    own_namespaces = namespaces if len(namespaces) == 1 else ()
    trusted_namespaces = [*own_namespaces, DEFAULT_NAMESPACE, *_OTHER_NAMESPACES]

    def get_sort_key(operator: InstalledOperator) -> tuple[int, int]:
        rank = [*trusted_namespaces, operator.namespace].index(operator.namespace)
        return -operator.count_watched(namespaces), rank

    # The collection reports an unreachable cluster.
    with suppress(BackendError), credentials.open_session(_TIMEOUTS) as api:
        config_maps = _list_config_maps(api, dict.fromkeys([*trusted_namespaces, namespaces[0]]))
        list_bound = functools.cache(lambda namespace: _list_bound_namespaces(api, namespace))
        for operator in sorted(_parse_operators(config_maps), key=get_sort_key):
            if operator.count_watched(namespaces) and (
                operator.namespace in trusted_namespaces
                or operator.namespace in list_bound(None)
                or all(operator.namespace in list_bound(name) for name in namespaces)
            ):
                return operator
    return None


def _list_bound_namespaces(api: http_session.HttpSession, namespace: str | None) -> set[str]:
    """Return the namespaces of the releases that have a role in `namespace` (None: everywhere)."""
    bindings = reader.list_objects_if_allowed(
        api,
        "rolebindings" if namespace else "clusterrolebindings",
        namespace,
        api_version="rbac.authorization.k8s.io/v1",
        labelSelector=_LABEL_SELECTOR,
    )
    # Only the operator's binding is named so. That of the report readers may have any subject.
    return {
        subject["namespace"]
        for binding in bindings or ()
        for subject in binding.get("subjects") or ()
        if "namespace" in subject
        and binding["metadata"]["name"] == f"{subject['name']}:{subject['namespace']}"
    }


def _list_config_maps(
    api: http_session.HttpSession, fallback_namespaces: Iterable[str]
) -> list[KubernetesObject]:
    config_maps = reader.list_objects_if_allowed(
        api, "configmaps", None, labelSelector=_LABEL_SELECTOR
    )
    if config_maps is not None:
        return config_maps
    return [
        config_map
        for namespace in fallback_namespaces
        for config_map in reader.list_objects_if_allowed(
            api, "configmaps", namespace, labelSelector=_LABEL_SELECTOR
        )
        or ()
    ]


def _parse_operators(config_maps: Sequence[KubernetesObject]) -> Iterator[InstalledOperator]:
    """Yield the operator of each valid item of `config_maps`."""
    for config_map in config_maps:
        text = (config_map.get("data") or {}).get(_CONFIG_KEY, "")
        try:
            # A later version of the operator may have more settings.
            settings = _OperatorSettings.model_validate_json(text, extra="ignore")
        except pydantic.ValidationError:
            continue
        metadata = config_map["metadata"]
        yield InstalledOperator(
            metadata["namespace"],
            metadata["name"],
            settings.backends,
            has_span_receiver=settings.otlp.secret_dir is not None,
            watch_namespaces=settings.watch_namespaces,
        )


def list_client_urls(url: str, namespace: str, credentials: ClusterCredentials) -> list[str]:
    """Return the URLs at which the user may reach what a pod in `namespace` reaches at `url`.

    They are in order of preference. A host with two labels may be a Service or a domain.
    """
    try:
        parts = urlsplit(url)
        host, is_tls = (parts.hostname or "").rstrip("."), parts.scheme == "https"
        port = parts.port or (443 if is_tls else 80)
    except ValueError:
        return []
    # IDNA could map a non-ASCII host to a local address.
    if not (url.isascii() and _PATH_PREFIX.fullmatch(parts.path)) or credentials.is_proxy_url(url):
        return []
    if _is_local_host(host):
        # Such an address is valid here only if the cluster runs on this machine.
        is_local_cluster = _is_local_host(urlsplit(credentials.host).hostname or "")
        return [url] if is_local_cluster and not _is_link_local(host) else []

    def build_proxy_urls(service: str, service_namespace: str) -> list[str]:
        if not all(map(NAMESPACE_PATTERN.fullmatch, (service, service_namespace))):
            return []
        name = f"https:{service}" if is_tls else service
        return [credentials.build_proxy_url(service_namespace, name, port) + parts.path]

    match host.split("."):
        case [service, service_namespace, "svc", *_] | [_, service, service_namespace, "svc", *_]:
            return build_proxy_urls(service, service_namespace)
        case [service, service_namespace]:
            return [*build_proxy_urls(service, service_namespace), url]
        case [service] if _parse_address(host) is None:
            return build_proxy_urls(service, namespace)
    return [url]


def _parse_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return `host` as an IP address, in any notation that the resolver accepts, or None."""
    with suppress(OSError):
        return ipaddress.IPv4Address(socket.inet_aton(host))
    with suppress(ValueError):
        return ipaddress.IPv6Address(host)
    return None


def _is_link_local(host: str) -> bool:
    return (address := _parse_address(host)) is not None and address.is_link_local


def _is_local_host(host: str) -> bool:
    """Whether `host` is the machine that makes the request, or on its link."""
    if (address := _parse_address(host)) is None:
        return host.rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified or address.is_link_local
