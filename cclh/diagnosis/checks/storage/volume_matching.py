"""Compares a claim with a static volume, by the rules of the volume binder."""

from cclh.snapshot.objects.index import ObjectIndex, get_key
from cclh.snapshot.objects.selectors import format_selector, get_labels, matches_selector
from cclh.utils.kubernetes_objects import KubernetesObject
from cclh.utils.quantities import parse_quantity


def get_class_name(item: KubernetesObject) -> str:
    """Return the storage class of a claim or a volume, or an empty string if it has none."""
    return str(item.get("spec", {}).get("storageClassName", ""))


def group_volumes_by_class(index: ObjectIndex) -> dict[str, list[KubernetesObject]]:
    """Return the volumes of each storage class, those without a claim first."""
    groups: dict[str, list[KubernetesObject]] = {}
    volumes = index.list_objects("PersistentVolume")
    for volume in sorted(volumes, key=lambda volume: "claimRef" in volume.get("spec", {})):
        groups.setdefault(get_class_name(volume), []).append(volume)
    return groups


def list_mismatches(claim: KubernetesObject, volume: KubernetesObject) -> list[str]:
    """Return a predicate about `volume` for each reason why it cannot be bound to `claim`."""
    requested, offered = claim.get("spec", {}), volume.get("spec", {})
    mismatches = []
    owner, phase = offered.get("claimRef"), volume.get("status", {}).get("phase")
    if phase in ("Released", "Failed"):
        mismatches.append(f"is {phase}")
    elif owner and (owner.get("namespace"), owner.get("name")) != get_key(claim):
        mismatches.append(f"belongs to claim {owner.get('name')}")
    if get_class_name(claim) != get_class_name(volume):
        mismatches.append(f'has class "{get_class_name(volume)}", not "{get_class_name(claim)}"')
    size = requested.get("resources", {}).get("requests", {}).get("storage")
    capacity = offered.get("capacity", {}).get("storage")
    if capacity and parse_quantity(size) > parse_quantity(capacity):
        mismatches.append(f"has {capacity}, not the requested {size}")
    modes, offered_modes = requested.get("accessModes", ()), offered.get("accessModes", ())
    if offered_modes and not set(modes) <= set(offered_modes):
        mismatches.append(f"offers {','.join(offered_modes)}, not {','.join(modes)}")
    mode, offered_mode = (spec.get("volumeMode", "Filesystem") for spec in (requested, offered))
    if mode != offered_mode:
        mismatches.append(f"has volumeMode {offered_mode}, not {mode}")
    selector = requested.get("selector", {})
    if not matches_selector(selector, get_labels(volume)):
        mismatches.append(f"does not match the selector {format_selector(selector)}")
    return mismatches
