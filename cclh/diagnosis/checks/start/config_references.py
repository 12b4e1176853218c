"""Lists the Secrets and ConfigMaps without which a pod cannot start."""

from collections.abc import Iterator
from typing import NamedTuple

from cclh.utils.kubernetes_objects import KubernetesObject


class ConfigReference(NamedTuple):
    kind: str  # Secret or ConfigMap
    name: str
    key: str | None = None
    field: str = "the reference"  # where the pod's spec has it


def list_env_references(container: KubernetesObject) -> Iterator[ConfigReference]:
    for kind, prefix in (("ConfigMap", "configMap"), ("Secret", "secret")):
        sources = [(entry, f"{prefix}Ref") for entry in container.get("envFrom", ())]
        sources += [(e.get("valueFrom", {}), f"{prefix}KeyRef") for e in container.get("env", ())]
        for source, field in sources:
            if (reference := source.get(field)) and not reference.get("optional"):
                yield ConfigReference(kind, reference.get("name", ""), reference.get("key"), field)


def list_volume_references(pod_spec: KubernetesObject) -> Iterator[ConfigReference]:
    for volume in pod_spec.get("volumes", ()):
        field = f"volume {volume.get('name')}"
        for source in (volume, *volume.get("projected", {}).get("sources", ())):
            for kind, source_field in (("ConfigMap", "configMap"), ("Secret", "secret")):
                if (reference := source.get(source_field)) and not reference.get("optional"):
                    name = reference.get("secretName") or reference.get("name", "")
                    for item in reference.get("items") or [{}]:
                        yield ConfigReference(kind, name, item.get("key"), field)
