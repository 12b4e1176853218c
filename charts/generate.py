"""Generates the CRDs and the chart's values schema. Run it after changing their source types."""

import json
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field

from cclh.api import crd_generation
from cclh.api.meta import Name
from cclh.collectors.core import settings
from cclh.diagnosis.error_messages.catalog import CatalogContent
from cclh.operator import config
from cclh.operator.config import CampaignSettings
from cclh.storage.settings import RetentionSettings
from cclh.utils.schema import SettingsModel

ROOT = Path(__file__).resolve().parents[1]

JsonObject = dict[str, Any]


class Image(SettingsModel):
    repository: str = Field(min_length=1)
    tag: str
    digest: str = Field(pattern=r"^(sha256:[0-9a-f]{64})?$")
    pull_policy: Literal["Always", "IfNotPresent", "Never"]
    pull_secrets: list[str]


class Crds(SettingsModel):
    install: bool


class Volume(SettingsModel):
    size: str
    storage_class: str
    existing_claim: str


class S3(SettingsModel):
    bucket: str
    prefix: str
    region: str
    endpoint: str = Field(pattern=r"^(https?://[^\s@]+)?$")
    secret_name: str


class Storage(SettingsModel):
    type: Literal["volume", "ephemeral", "s3"]
    volume: Volume
    s3: S3


class Reports(SettingsModel):
    external_url: str = Field(pattern=r"^(https?://[^\s@|<>?#]+)?$")
    readers: list[JsonObject]


class Gpu(SettingsModel):
    enabled: bool
    resource: str
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: list[JsonObject]


class Training(SettingsModel):
    enabled: bool
    image: str
    gpus: int = Field(ge=0, le=64)
    pods: int = Field(ge=1, le=64)
    max_jobs: int = Field(ge=1, le=64)
    timeout_minutes: int = Field(ge=1, le=100_000)
    resources: JsonObject = Field(default_factory=dict)
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: list[JsonObject]
    pod_labels: dict[str, str] = Field(default_factory=dict)


class Rbac(SettingsModel):
    aggregate: bool


class IngressPeers(SettingsModel):
    http: list[JsonObject]
    metrics: list[JsonObject]
    otlp: list[JsonObject]


class NetworkPolicy(SettingsModel):
    enabled: bool
    from_: IngressPeers = Field(alias="from")
    egress: list[JsonObject]


class MonitoringResource(SettingsModel):
    enabled: bool
    labels: dict[str, str] = Field(default_factory=dict)


class Values(SettingsModel):
    """The values of the cclh chart. values.yaml documents them and holds the defaults."""

    image: Image
    crds: Crds
    backends: settings.CollectorSettings
    watch_namespaces: list[Name] = Field(json_schema_extra={"uniqueItems": True})
    cross_namespace: dict[str, list[Name]] = Field(default_factory=dict)
    alerts: config.AlertSettings
    notifications: list[config.WebhookSettings]
    otlp: config.OtlpSettings
    reports: Reports
    storage: Storage
    retention: RetentionSettings
    models: dict[str, JsonObject] = Field(
        default_factory=dict,
        json_schema_extra={"propertyNames": {"pattern": r"^[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?$"}},
    )
    error_catalog: CatalogContent = CatalogContent()
    campaigns: CampaignSettings
    auto_monitor: config.AutoMonitorSettings = config.AutoMonitorSettings()
    workers: int = Field(ge=1, le=64)
    gpu: Gpu
    training: Training
    rbac: Rbac
    network_policy: NetworkPolicy
    service_monitor: MonitoringResource
    prometheus_rule: MonitoringResource
    grafana_dashboard: MonitoringResource = MonitoringResource(enabled=False)
    resources: JsonObject = Field(default_factory=dict)
    pod_security_context: JsonObject = Field(default_factory=dict)
    pod_labels: dict[str, str] = Field(default_factory=dict)
    pod_annotations: dict[str, str] = Field(default_factory=dict)
    priority_class_name: str
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: list[JsonObject]
    affinity: JsonObject = Field(default_factory=dict)
    extra_env: list[JsonObject]
    extra_volumes: list[JsonObject]
    extra_volume_mounts: list[JsonObject]
    global_: JsonObject = Field(default_factory=dict, alias="global")  # Helm adds it to a subchart


def build_values_schema() -> JsonObject:
    """Return the JSON Schema with which Helm validates the chart's values."""
    schema = Values.model_json_schema()
    definitions = schema.pop("$defs")
    # The operator's config takes a directory (secretDir), and the chart takes the name of the
    # Secret to mount there (secretName).
    for definition in definitions.values():
        if definition.get("properties", {}).pop("secretDir", None):
            definition["properties"]["secretName"] = {
                "type": "string",
                "description": "A Secret in the release namespace. docs/reference/backends.md "
                "lists the keys for a backend; a webhook's has `url`, and optionally `token`.",
            }
    schema = _simplify_schema(schema, definitions)
    webhook = schema["properties"]["notifications"]["items"]
    webhook["required"] = ["name", "format", "secretName"]
    webhook["properties"]["secretName"]["minLength"] = 1
    webhook["properties"]["name"]["maxLength"] = 50  # it becomes part of a volume's name
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema}


def _simplify_schema(schema: Any, definitions: JsonObject) -> Any:
    """Return a copy of `schema` without titles and defaults, and with `definitions` inlined.

    The result does not depend on the names of Python classes.
    """
    if isinstance(schema, list):
        return [_simplify_schema(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    return {
        key: _simplify_schema(value, definitions)
        for key, value in schema.items()
        if key not in ("title", "default", "$ref")
    }


def render_files() -> dict[Path, str]:
    """Return the content of each generated file, by path."""
    files = {
        ROOT / "charts/cclh/values.schema.json": json.dumps(build_values_schema(), indent=2) + "\n"
    }
    for kind in crd_generation.KINDS:
        text = yaml.safe_dump(
            json.loads(json.dumps(crd_generation.build_crd(kind))), sort_keys=False
        )
        # Helm cannot read files outside the chart, so the chart has a copy.
        for directory in ("crds", "charts/cclh/files/crds"):
            files[ROOT / directory / f"{kind.plural}.yaml"] = (
                f"# Generated by charts/generate.py.\n{text}"
            )
    return files


if __name__ == "__main__":
    for path, content in render_files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
