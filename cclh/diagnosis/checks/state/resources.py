"""Computes the resources of a pod as the scheduler and the quota controller count them."""

from cclh.utils.kubernetes_objects import KubernetesObject
from cclh.utils.quantities import parse_quantity


def sum_resources(pod_spec: KubernetesObject, field: str = "requests") -> dict[str, float]:
    """Return the pod's `requests` or `limits` by resource name."""
    totals: dict[str, float] = {}
    init_peaks: dict[str, float] = {}
    for container in pod_spec.get("initContainers", ()):
        is_sidecar = container.get("restartPolicy") == "Always"
        for name, value in _read_resources(container, field).items():
            # An init container runs alongside the sidecars that precede it.
            usage = totals.get(name, 0.0) + value
            init_peaks[name] = max(init_peaks.get(name, 0.0), usage)
            if is_sidecar:
                totals[name] = usage
    for container in pod_spec.get("containers", ()):
        for name, value in _read_resources(container, field).items():
            totals[name] = totals.get(name, 0.0) + value
    for name, peak in init_peaks.items():
        totals[name] = max(totals.get(name, 0.0), peak)
    for name, quantity in pod_spec.get("resources", {}).get(field, {}).items():
        totals[name] = parse_quantity(quantity)
    for name, quantity in pod_spec.get("overhead", {}).items():
        totals[name] = totals.get(name, 0.0) + parse_quantity(quantity)
    return totals


def _read_resources(container: KubernetesObject, field: str) -> dict[str, float]:
    resources = container.get("resources", {})
    # A request defaults to the limit.
    quantities = resources.get("limits", {}) | resources.get(field, {})
    return {name: parse_quantity(quantity) for name, quantity in quantities.items()}
