"""Selects each backend: from the user's options, an installed operator, or discovery."""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass, field

from cclh.api.enums import SourceName
from cclh.clients.kubernetes.kubeconfig import ClusterCredentials
from cclh.collectors import backend_discovery
from cclh.collectors.backend_discovery import Rejection
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.core.settings import BackendSettings, CollectorSettings
from cclh.collectors.live import installed_operator
from cclh.collectors.live.options import BACKEND_NAMES, ConnectionOptions
from cclh.errors import BackendError
from cclh.snapshot.tables import Snapshot, Source, SourceState

BACKENDS_BY_SOURCE: dict[str, tuple[str, ...]] = {
    SourceName.METRICS: ("prometheus",),
    SourceName.TRACES: ("jaeger", "tempo"),
    SourceName.LOGS: ("loki",),
}
_SPAN_RECEIVER_MESSAGE = "the operator receives the spans over OTLP, and only it can read them"


@dataclass
class Backends:
    """The settings and credentials of a live collection. The mappings are by backend name."""

    settings: CollectorSettings
    credentials: ClusterCredentials | None
    origins: dict[str, str] = field(default_factory=dict)  # where each URL came from
    rejections: dict[str, Rejection] = field(default_factory=dict)  # found, but not usable
    operator: installed_operator.InstalledOperator | None = None

    @property
    def has_span_receiver(self) -> bool:
        return self.operator is not None and self.operator.has_span_receiver

    def get_backend_name(self, source_name: str) -> str | None:
        """Return the name of the backend that provides the source `source_name`, if any does."""
        names = BACKENDS_BY_SOURCE.get(source_name, ())
        return next((name for name in names if name in self.origins), None)

    def get_rejection(self, source_name: str) -> Rejection | None:
        names = BACKENDS_BY_SOURCE.get(source_name, ())
        return next((self.rejections[name] for name in names if name in self.rejections), None)

    def describe_origin(self, name: str) -> str:
        return f"{name.title()} at {getattr(self.settings, name).url}, from {self.origins[name]}"

    def explain_missing_sources(self, snapshot: Snapshot) -> Snapshot:
        """Return `snapshot` with the cause of each source that exists but has no backend here."""
        sources = tuple(map(self._explain_missing_source, snapshot.sources))
        if sources == snapshot.sources:
            return snapshot
        return dataclasses.replace(snapshot, sources=sources)

    def _explain_missing_source(self, source: Source) -> Source:
        if source.state is not SourceState.NOT_CONFIGURED:
            return source
        if rejection := self.get_rejection(source.name):
            return source.model_copy(update={"message": rejection.problem})
        if source.name == SourceName.TRACES and self.has_span_receiver:
            return source.model_copy(update={"message": _SPAN_RECEIVER_MESSAGE})
        return source


def resolve_backends(
    options: ConnectionOptions, request: CollectionRequest, *, require_cluster: bool = True
) -> Backends:
    """Return the backends for `request`.

    Raises BackendError if `require_cluster` is true, no Prometheus is configured, and the cluster
    cannot be reached.
    """
    backends = Backends(options.load_settings(), options.load_credentials())
    for name in _list_configured_names(backends.settings):
        backends.origins[name] = options.describe_origin(name)
    if backends.credentials and backend_discovery.list_unconfigured_names(backends.settings):
        backends.operator = installed_operator.find_operator(
            backends.credentials, request.namespaces
        )
        _apply_operator_settings(backends, request)
    discovery_rejections: dict[str, Rejection] = {}
    with suppress(*(() if require_cluster else (BackendError,))):
        backends.settings = backend_discovery.discover_backends(
            backends.settings, request, backends.credentials, discovery_rejections
        )
    backends.rejections = discovery_rejections | backends.rejections
    for name in _list_configured_names(backends.settings):
        backends.origins.setdefault(name, "discovery")
    return backends


def _list_configured_names(settings: CollectorSettings) -> list[str]:
    return [name for name in BACKEND_NAMES if getattr(settings, name).url]


def _apply_operator_settings(backends: Backends, request: CollectionRequest) -> None:
    """Set each unconfigured backend to the operator's, or record why that is not usable."""
    if backends.operator is None or backends.credentials is None:
        return
    for name in backend_discovery.list_unconfigured_names(backends.settings):
        is_disabled = "url" in getattr(backends.settings, name).model_fields_set
        if is_disabled or not getattr(backends.operator.backends, name).url:
            continue
        result = _probe_operator_backend(
            name, backends.operator, backends.settings, request, backends.credentials
        )
        if isinstance(result, Rejection):
            backends.rejections[name] = result
        else:
            backends.settings = backends.settings.model_copy(update={name: result})
            backends.origins[name] = backends.operator.description


def _probe_operator_backend(
    name: str,
    operator: installed_operator.InstalledOperator,
    settings: CollectorSettings,
    request: CollectionRequest,
    credentials: ClusterCredentials,
) -> BackendSettings | Rejection:
    """Return the operator's backend `name` with a URL that responds to the user, or the cause."""
    backend: BackendSettings = getattr(operator.backends, name)
    user_backend: BackendSettings = getattr(settings, name)
    overrides = {key: getattr(user_backend, key) for key in user_backend.model_fields_set}
    errors = []
    for url in installed_operator.list_client_urls(backend.url, operator.namespace, credentials):
        candidate = backend.model_copy(update={**overrides, "url": url, "secret_dir": None})
        try:
            has_data = backend_discovery.probe_backend(
                name, candidate, settings, request, credentials
            )
        except BackendError as error:
            errors.append(error)
            continue
        # The Secret may hold the tenant, and a query without it may return no data.
        if has_data or backend.secret_dir is None:
            return candidate
    subject = f"{name.title()} at {backend.url}, from {operator.description},"
    if errors and backend_discovery.is_proxy_forbidden(errors[0]):
        return Rejection(f"{subject} is not used: {errors[0]}", backend_discovery.PROXY_FIX)
    if backend.secret_dir:
        return Rejection(
            f"{subject} is not used: it needs the operator's Secret, which is never read here",
            f"Set {name}.url and {name}.secretDir in a settings file (--config).",
        )
    cause = errors[0] if errors else "that address is not requested from outside the operator"
    return Rejection(
        f"{subject} is not used: {cause}",
        f"Pass a URL that this machine can reach with --{name}, such as a port-forward. If the "
        f"operator cannot reach it either, correct the chart's backends.{name}.url.",
    )
