"""Discovers unconfigured backends from the Services that their common Helm charts create.

A discovered backend is reached through the API server's service proxy, so it needs no port-forward.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from cclh.api.reasons import ConditionReason
from cclh.clients import http_session
from cclh.clients.kubernetes import reader
from cclh.clients.kubernetes.kubeconfig import ClusterCredentials, load_credentials
from cclh.collectors.core import connections, prometheus_api, query_escaping
from cclh.collectors.core.request import CollectionRequest, Period
from cclh.collectors.core.settings import BackendSettings, CollectorSettings
from cclh.collectors.logs import loki
from cclh.collectors.traces import jaeger_api, tempo
from cclh.errors import BackendError
from cclh.utils.kubernetes_objects import KubernetesObject

# The namespaces to search if the user may not list Services cluster-wide.
COMMON_NAMESPACES = (
    "monitoring", "observability", "prometheus", "istio-system", "linkerd-viz", "loki", "logging",
    "tempo", "jaeger", "tracing",
)  # fmt: skip
# Guesses: how many Services to probe per backend, and the timeout of each probe request.
MAX_CANDIDATES = 4
PROBE_TIMEOUT_SECONDS = 5
PROXY_FIX = "Allow `get` on services/proxy in the backend's namespace, or pass its URL."


@dataclass(frozen=True)
class Rejection:
    """Why a backend that exists is not used, and how to make it usable."""

    problem: str
    fix: str


@dataclass(frozen=True)
class _ServicePattern:
    """How to recognize a backend's Service, and the path prefix of its API."""

    backend: str
    name_regex: str  # matches the end of the Service's name
    ports: tuple[int, ...]
    path_prefix: str = ""


_SERVICE_PATTERNS = (
    _ServicePattern("prometheus", "thanos-query(-frontend)?|thanos-querier", (9090, 10902)),
    _ServicePattern("prometheus", "prometheus(-k8s|-server|-operated)?", (9090, 80)),
    _ServicePattern("prometheus", "vmsingle.*|victoria-metrics-single-server", (8428, 8429)),
    _ServicePattern("prometheus", "vmselect.*", (8481,), "/select/0/prometheus"),
    _ServicePattern(
        "prometheus", "mimir-(query-frontend|nginx|gateway)", (8080, 80), "/prometheus"
    ),
    _ServicePattern("jaeger", "jaeger(-query|-all-in-one)?", (16686, 80)),
    _ServicePattern("jaeger", "tracing", (80,), "/jaeger"),
    _ServicePattern("tempo", "tempo(-query-frontend)?", (3200, 3100)),
    _ServicePattern("loki", "loki(-gateway|-query-frontend|-read|-stack)?", (3100, 80)),
)


def discover_backends(
    settings: CollectorSettings,
    request: CollectionRequest,
    credentials: ClusterCredentials | None = None,
    rejections: dict[str, Rejection] | None = None,
) -> CollectorSettings:
    """Return `settings` with a URL for each unconfigured backend that a Service provides.

    A Service qualifies if a probe query for `request` returns data. If a backend stays unconfigured
    because its Service denied access, an explanation is added to `rejections` under the backend's
    name.
    """
    unconfigured_names = list_unconfigured_names(settings)
    if not unconfigured_names:
        return settings
    try:
        credentials = credentials or load_credentials()
        with credentials.open_session(settings.limits.timeouts) as api:
            services = _list_services(api, request.namespace)
    except BackendError as error:
        if "prometheus" in unconfigured_names:
            raise BackendError(str(error), reason=ConditionReason.CLUSTER_UNAVAILABLE) from error
        return settings
    access_errors: dict[str, BackendError] = {}

    def is_usable(name: str, backend: BackendSettings) -> bool:
        try:
            return probe_backend(name, backend, settings, request, credentials)
        except BackendError as error:
            if isinstance(error, http_session.RequestFailed) and error.status in (401, 403):
                access_errors.setdefault(name, error)
            return False

    discovered = {}
    for name in unconfigured_names:
        urls = itertools.islice(_list_candidate_urls(name, services, credentials), MAX_CANDIDATES)
        candidates = [getattr(settings, name).model_copy(update={"url": url}) for url in urls]
        # If no Prometheus passes the probe, use the first candidate, so that the collection reports
        # what is wrong with it.
        fallback = candidates[0] if candidates and name == "prometheus" else None
        if backend := next(
            (candidate for candidate in candidates if is_usable(name, candidate)), fallback
        ):
            discovered[name] = backend
    if "jaeger" in discovered:
        discovered.pop("tempo", None)
    if rejections is not None:
        for name in access_errors.keys() - discovered.keys():
            fix = (
                f"In a settings file (--config), set {name}.tenant if it is multi-tenant, or "
                f"{name}.url and {name}.secretDir if it needs credentials."
            )
            rejections[name] = Rejection(
                f"{name.title()} was found but is not used: {access_errors[name]}",
                PROXY_FIX if is_proxy_forbidden(access_errors[name]) else fix,
            )
    return settings.model_copy(update=discovered)


def list_unconfigured_names(settings: CollectorSettings) -> list[str]:
    """Return the names of the backends whose URL may be taken from the cluster."""
    has_traces = settings.jaeger.url or settings.tempo.url
    names = ["prometheus", "loki", *([] if has_traces else ["jaeger", "tempo"])]
    backends = {name: getattr(settings, name) for name in names}
    # Skip backends with a `secret_dir`: credentials are sent only to a configured URL.
    return [name for name, backend in backends.items() if not (backend.url or backend.secret_dir)]


def is_proxy_forbidden(error: BackendError) -> bool:
    """Whether the API server, and not the backend behind its proxy, denied the request."""
    is_forbidden = isinstance(error, http_session.RequestFailed) and error.status == 403
    return is_forbidden and "services/proxy" in str(error)


def probe_backend(
    name: str,
    backend: BackendSettings,
    settings: CollectorSettings,
    request: CollectionRequest,
    credentials: ClusterCredentials | None,
) -> bool:
    """Return whether the backend `name` has data for `request`, or raise `BackendError`."""
    period = request.resolve_period(settings.window, datetime.now(UTC))
    limits = settings.limits.model_copy(update={"request_seconds": PROBE_TIMEOUT_SECONDS})
    with connections.connect_backend(name.title(), backend, limits, credentials) as session:
        return _has_data(name, session, backend, request, period)


def _has_data(
    name: str,
    session: http_session.HttpSession,
    backend: Any,
    request: CollectionRequest,
    period: Period,
) -> bool:
    """Return whether the backend `name` responds to a probe query with data."""
    match name:
        case "prometheus":
            client = prometheus_api.PrometheusClient(session, backend.cluster_labels)
            scope = client.build_scope(
                query_escaping.build_label_matcher("namespace", request.namespaces)
            )
            series = f"container_cpu_usage_seconds_total{{{scope}}}"
            return bool(client.list_label_values("__name__", series, period))
        case "jaeger":
            return bool(jaeger_api.JaegerClient(session, {}).services)
        case "tempo":
            return bool(tempo.search_trace_ids(session, "{}", period, 1))
        case _:
            return bool(loki.find_selections(session, backend, request.namespaces, period))


def _list_services(api: http_session.HttpSession, namespace: str) -> list[KubernetesObject]:
    """List Services: those in `COMMON_NAMESPACES` first, then in `namespace`, then the rest."""
    preferred_namespaces = list(dict.fromkeys([*COMMON_NAMESPACES, namespace]))
    services = reader.list_objects_if_allowed(api, "services", None) or [
        service
        for name in preferred_namespaces
        for service in reader.list_objects_if_allowed(api, "services", name) or ()
    ]
    namespace_ranks = {name: index for index, name in enumerate(preferred_namespaces)}
    return sorted(
        services,
        key=lambda service: namespace_ranks.get(
            service["metadata"]["namespace"], len(namespace_ranks)
        ),
    )


def _list_candidate_urls(
    backend: str, services: Sequence[KubernetesObject], credentials: ClusterCredentials
) -> Iterator[str]:
    """Yield the proxy URL of each of `services` that matches a pattern for `backend`."""
    for service in services:
        metadata = service["metadata"]
        ports = {port["port"] for port in service["spec"].get("ports", ())}
        for pattern in _SERVICE_PATTERNS:
            port = next((port for port in pattern.ports if port in ports), None)
            name_match = re.fullmatch(f"(.*-)?({pattern.name_regex})", metadata["name"])
            if pattern.backend == backend and name_match and port:
                yield (
                    credentials.build_proxy_url(metadata["namespace"], metadata["name"], port)
                    + pattern.path_prefix
                )
