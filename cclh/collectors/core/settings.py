"""Collector settings: backend URLs and credentials, the time window, and size limits.

They are set at installation, and an incident cannot override them. The defaults and bounds are
guesses.
"""

import re
from pathlib import Path
from typing import Annotated

import pydantic

from cclh import errors
from cclh.api.enums import MetricFamily
from cclh.clients.timeouts import Timeouts
from cclh.utils import yaml_reader
from cclh.utils.schema import SettingsModel

MAX_FILE_BYTES = 256 * 1024
MAX_FILE_ITEMS = 10_000
MAX_WINDOW_SECONDS = 6 * 3600

LabelName = Annotated[str, pydantic.Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")]


class BackendSettings(SettingsModel):
    url: str = pydantic.Field(
        default="", description="Base URL, with any path prefix. If empty, the backend is not used."
    )
    tenant: str = pydantic.Field(
        default="", description="The tenant ID, sent in the backend's tenant header."
    )
    secret_dir: Path | None = pydantic.Field(
        default=None,
        description="Directory of a mounted Secret, read for each collection. Keys: token, "
        "username, password, ca.crt, tls.crt, tls.key, tenant, and header.NAME for other headers.",
    )
    cluster_labels: dict[Annotated[str, pydantic.Field(pattern=r"^[a-zA-Z_][\w.]*$")], str] = (
        pydantic.Field(
            default={},
            description="For a backend that several clusters share: the labels (for traces, the "
            "resource attributes) that identify this cluster's data.",
        )
    )

    @pydantic.field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        if set(url) & set("@?#"):
            raise ValueError("must contain no credentials, query or fragment; use secretDir")
        if url and not re.fullmatch(
            r"(?i)https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?(/\S*)?", url
        ):
            raise ValueError("must be a URL like http://HOST:PORT or https://HOST/PREFIX")
        return url.rstrip("/")


class CustomQuery(SettingsModel):
    """A custom metric that is collected in addition to the built-in catalog."""

    name: str = pydantic.Field(min_length=1, description="The metric's name in the snapshot.")
    family: MetricFamily
    query: str = pydantic.Field(
        description="PromQL with $scope among the matchers of every selector, and $window as the "
        "range of rates. The result must have a `pod` or `workload` label, and may have `peer`."
    )

    @pydantic.field_validator("query")
    @classmethod
    def _validate_scope(cls, query: str) -> str:
        if "$scope" not in query:
            raise ValueError("must contain $scope, which restricts it to the incident's namespace")
        return query


class PrometheusSettings(BackendSettings):
    queries: tuple[CustomQuery, ...] = pydantic.Field(
        default=(), description="Custom metrics, added to the built-in catalog."
    )


class LokiSettings(BackendSettings):
    namespace_label: LabelName | None = pydantic.Field(
        default=None,
        description="The stream label that contains the namespace. Default: auto-detected.",
    )
    pod_label: LabelName | None = pydantic.Field(
        default=None, description="The label that contains the pod name. Default: auto-detected."
    )


class WindowSettings(SettingsModel):
    baseline_seconds: int = pydantic.Field(
        default=600,
        ge=10,
        le=MAX_WINDOW_SECONDS,
        description="Seconds of data to collect before the onset.",
    )
    after_seconds: int = pydantic.Field(
        default=600,
        ge=10,
        le=MAX_WINDOW_SECONDS,
        description="Maximum seconds of data to collect after the onset, if no end is given.",
    )
    lookback_seconds: int = pydantic.Field(
        default=900,
        ge=10,
        le=MAX_WINDOW_SECONDS,
        description="Seconds of data to collect if no onset is given.",
    )
    step_seconds: int = pydantic.Field(
        default=15, ge=1, le=600, description="Seconds between two samples of a metric."
    )
    history_seconds: int = pydantic.Field(
        default=24 * 3600,
        ge=0,
        le=7 * 24 * 3600,
        description="Seconds of coarse metrics to collect before the window. They show what is "
        "normal, and when an older outage started. 0 disables them.",
    )


class Limits(SettingsModel):
    pods: int = pydantic.Field(
        default=5000, ge=1, description="Maximum number of pods. A larger request is rejected."
    )
    metric_points: int = pydantic.Field(
        default=5_000_000,
        ge=1,
        description="Maximum number of samples (series times steps) to read from Prometheus. "
        "Above it, the largest queries use a longer step.",
    )
    spans: int = pydantic.Field(
        default=100_000, ge=1, description="Maximum number of spans. Above it, traces are sampled."
    )
    log_lines: int = pydantic.Field(
        default=200_000,
        ge=1,
        description="Maximum number of log lines. Above it, lines are sampled.",
    )
    request_seconds: float = pydantic.Field(
        default=20, gt=0, le=600, description="Timeout of one request to a backend, in seconds."
    )
    source_seconds: float = pydantic.Field(
        default=60,
        gt=0,
        le=3600,
        description="Timeout of one source, in seconds. A source that exceeds it is Partial.",
    )

    @property
    def timeouts(self) -> Timeouts:
        """The timeouts of the HTTP session of one source."""
        return Timeouts(self.request_seconds, self.source_seconds)


class CollectorSettings(SettingsModel):
    prometheus: PrometheusSettings = PrometheusSettings()
    jaeger: BackendSettings = BackendSettings()
    tempo: BackendSettings = BackendSettings()
    loki: LokiSettings = LokiSettings()
    window: WindowSettings = WindowSettings()
    limits: Limits = Limits()

    @pydantic.model_validator(mode="after")
    def _validate_single_trace_store(self) -> CollectorSettings:
        if self.jaeger.url and self.tempo.url:
            raise ValueError("set jaeger.url or tempo.url, not both")
        return self

    def override_window(self, **seconds: int) -> CollectorSettings:
        """Return a copy whose `window` has the given fields replaced, without validation."""
        return self.model_copy(update={"window": self.window.model_copy(update=seconds)})


def load_settings(path: Path) -> CollectorSettings:
    """Return the settings in the YAML or JSON file at `path`, or raise `InputError`."""
    documents = [
        content
        for content, _ in yaml_reader.read_yaml_documents(path, MAX_FILE_BYTES, MAX_FILE_ITEMS)
    ]
    if len(documents) > 1:
        raise errors.InputError(f"{path}: contains {len(documents)} YAML documents; expected 1")
    try:
        return CollectorSettings.model_validate(documents[0] if documents else {})
    except pydantic.ValidationError as error:
        raise errors.InputError(f"{path}: {errors.format_validation_error(error)}") from error
