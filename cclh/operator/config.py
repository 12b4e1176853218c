"""The operator's settings, which the chart renders from its values.

No field of a resource can override them. Unless a comment says otherwise, defaults are guesses.
"""

from pathlib import Path
from typing import Any, Literal

import pydantic
from pydantic import Field

from cclh import errors
from cclh.api.meta import Name
from cclh.collectors.core.settings import CollectorSettings
from cclh.diagnosis.error_messages.catalog import CatalogContent
from cclh.server.settings import ServiceSettings
from cclh.storage.settings import BucketSettings, RetentionSettings
from cclh.utils.schema import SettingsModel

# The model names that are always valid.
DEFAULT_MODEL = "default"  # The namespace's promoted model, or else the installed default.
SHIPPED_MODEL = "shipped"


class PortSettings(SettingsModel):
    """The TCP ports on which the operator listens."""

    http: int = 8080
    metrics: int = 8081
    otlp_http: int = 4318
    otlp_grpc: int = 4317


class AlertSettings(SettingsModel):
    """Settings of the Alertmanager webhook, which is disabled if `secret_dir` is None."""

    secret_dir: Path | None = None
    namespace_label: str = Field(default="namespace", min_length=1)
    # Derived: common alerting rules have a `for` of up to 15 minutes, so the alerts of one fault
    # can start that far apart. The default is twice that.
    group_minutes: int = Field(default=30, ge=1, le=720)
    # How long a fault can precede its alert. Derived: a `for` of 15 minutes plus a 5-minute rate.
    lead_minutes: int = Field(default=20, ge=0, le=120)


class OtlpSettings(SettingsModel):
    """Settings of the OTLP span receiver, which is disabled if `secret_dir` is None."""

    secret_dir: Path | None = None
    buffer_megabytes: int = Field(default=128, ge=1)


class WebhookSettings(SettingsModel):
    """A notification target. `secret_dir` contains the file `url`, and optionally `token`."""

    name: Name = Field(description="The name that an incident's status.notifications shows.")
    format: Literal["slack", "generic"] = Field(description="The format of the request's body.")
    secret_dir: Path


class CampaignSettings(SettingsModel):
    enabled: bool = Field(default=False, description="Whether the operator may use Chaos Mesh.")


class AutoMonitorSettings(SettingsModel):
    enabled: bool = Field(default=False, description="Whether to monitor the selected namespaces.")
    namespace_selector: str = Field(
        default="",
        max_length=1024,
        description="Label selector in the syntax of kubectl -l. If empty, all watched namespaces.",
    )


class TrainingSettings(SettingsModel):
    pod: dict[str, Any] = Field(description="Pod template. The operator sets its command.")
    pods: int = Field(default=1, ge=1, description="Number of pods in each training Job.")
    processes: int = Field(default=1, ge=1, description="Number of processes in each pod.")
    max_jobs: int = Field(default=1, ge=1, description="Maximum number of concurrent Jobs.")
    timeout_minutes: int = Field(default=360, ge=1, description="Deadline for each Job.")


class OperatorConfig(SettingsModel):
    """The content of the settings file."""

    service: ServiceSettings
    storage: Path | BucketSettings
    is_storage_durable: bool = True
    backends: CollectorSettings = CollectorSettings()
    watch_namespaces: tuple[Name, ...] = ()
    cross_namespace: dict[Name, tuple[Name, ...]] = Field(default_factory=dict)
    models: dict[Name, Path] = Field(default_factory=dict)
    error_catalog: CatalogContent = CatalogContent()
    training: TrainingSettings | None = None
    alerts: AlertSettings = AlertSettings()
    otlp: OtlpSettings = OtlpSettings()
    notifications: tuple[WebhookSettings, ...] = ()
    retention: RetentionSettings = RetentionSettings()
    campaigns: CampaignSettings = CampaignSettings()
    auto_monitor: AutoMonitorSettings = AutoMonitorSettings()
    workers: int = Field(default=2, ge=1, le=64)
    host: str = ""  # All addresses, IPv4 and IPv6.
    ports: PortSettings = PortSettings()

    @property
    def scopes(self) -> tuple[str | None, ...]:
        """The namespaces to list objects in; `(None,)` means the whole cluster."""
        return self.watch_namespaces or (None,)

    def is_watched(self, namespace: str) -> bool:
        return not self.watch_namespaces or namespace in self.watch_namespaces


def load_config(path: Path) -> OperatorConfig:
    """Read the JSON settings file at `path`. Raises InputError if it is invalid."""
    try:
        return OperatorConfig.model_validate_json(path.read_bytes())
    except pydantic.ValidationError as error:
        raise errors.InputError(f"{path}: {errors.format_validation_error(error)}") from error
