"""Builds the Chaos Mesh spec for each fault type and intensity."""

import fnmatch
import math

from cclh.api import campaign, meta
from cclh.api.campaign import CampaignFault
from cclh.clients.kubernetes import resource_client
from cclh.operator.campaigns import chaos_mesh
from cclh.operator.campaigns.targets import TargetPod

# Magnitudes at low, medium and high intensity; all are guesses. CPU and memory are fractions of the
# container's limit, because Chaos Mesh's percentages refer to the node.
FAULT_MAGNITUDES: dict[CampaignFault, tuple[float, float, float]] = {
    CampaignFault.CPU: (0.5, 1, 2),
    CampaignFault.MEMORY: (0.2, 0.4, 0.6),
    CampaignFault.NETWORK_DELAY: (50, 150, 500),  # milliseconds
    CampaignFault.NETWORK_LOSS: (10, 25, 50),  # percent
    CampaignFault.NETWORK_CORRUPT: (10, 25, 50),  # percent
    CampaignFault.DISK: (20, 100, 500),  # milliseconds
    CampaignFault.HTTP_DELAY: (50, 150, 500),  # milliseconds; below a probe's minimum timeout
}
# Used for a container without limits. Guesses, small enough not to overload the node.
_DEFAULT_CPU_LIMIT_CORES = 0.5
_DEFAULT_MEMORY_LIMIT_BYTES = 512 * 2**20
# The ratio of network delay to its jitter. A guess.
_DELAY_TO_JITTER_RATIO = 10
# The kernel's maximum oom_score_adj: the process is killed first.
_MAX_OOM_SCORE_ADJUSTMENT = 1000
# Unlike 502 and 503, proxies and clients do not usually retry it on another replica.
_HTTP_ERROR_STATUS = 500


def is_applicable(fault: CampaignFault, target: TargetPod, spec: campaign.CampaignSpec) -> bool:
    """Return whether `fault` can be injected into `target` without lasting or node-wide damage."""
    match fault:
        case CampaignFault.POD_KILL:
            return target.has_controller  # otherwise nothing recreates the pod
        case CampaignFault.DISK:
            return spec.volume_path in target.mount_paths
        case CampaignFault.DNS:
            # Chaos Mesh copies resolv.conf within /etc, and identifies the pod by its IP address.
            return not (target.has_read_only_root or target.has_host_network)
        case CampaignFault.HTTP_DELAY:
            return _can_proxy_http(target, spec)
        case CampaignFault.HTTP_ABORT | CampaignFault.HTTP_ERROR:
            return _can_proxy_http(target, spec) and not _matches_liveness_probe(target, spec)
    return not (fault.startswith("network-") and target.has_host_network)


def _can_proxy_http(target: TargetPod, spec: campaign.CampaignSpec) -> bool:
    # Chaos Mesh's proxy reroutes the pod's network, and may not restore it if a mesh proxy runs.
    has_port = bool(spec.http_port or target.http_port)
    return has_port and not (target.has_host_network or target.has_mesh_proxy)


def _matches_liveness_probe(target: TargetPod, spec: campaign.CampaignSpec) -> bool:
    """Return whether an HTTP fault applies to a liveness probe, whose failure causes a restart."""
    pattern = (spec.http_path or "*").replace("[", "[[]")  # Chaos Mesh has no character classes
    return any(
        port == (spec.http_port or target.http_port) and fnmatch.fnmatchcase(path, pattern)
        for port, path in target.liveness_endpoints
    )


def build_chaos_spec(
    case: campaign.CampaignCase, target: TargetPod, spec: campaign.CampaignSpec, namespace: str
) -> tuple[meta.ResourceType, resource_client.Body]:
    """Return the resource type and the spec of the Chaos Mesh object for `case`.

    The spec selects only `target`, and always has a duration.
    """
    assert case.fault
    magnitude = FAULT_MAGNITUDES[case.fault][case.intensity.level] if case.intensity else 0
    resource_type, fault_fields = _build_fault_fields(case.fault, magnitude, target, spec)
    return resource_type, {
        "mode": "one",
        "selector": {"pods": {namespace: [target.name]}},
        "duration": f"{spec.timings.fault_seconds}s",
        **fault_fields,
    }


def _build_fault_fields(
    fault: CampaignFault, magnitude: float, target: TargetPod, spec: campaign.CampaignSpec
) -> tuple[meta.ResourceType, resource_client.Body]:
    container_fields = {"containerNames": [target.container]}
    http_fields = {"port": spec.http_port or target.http_port, "path": spec.http_path or "*"}
    match fault:
        case CampaignFault.CPU:
            cores = magnitude * (target.cpu_limit or _DEFAULT_CPU_LIMIT_CORES)
            cpu = {"workers": math.ceil(cores), "load": math.ceil(100 * cores / math.ceil(cores))}
            return chaos_mesh.STRESS_CHAOS, {**container_fields, "stressors": {"cpu": cpu}}
        case CampaignFault.MEMORY:
            limit_bytes = target.memory_limit or _DEFAULT_MEMORY_LIMIT_BYTES
            megabytes = math.ceil(magnitude * limit_bytes / 1e6)
            # On OOM, cgroup v1 kills only the stressor; cgroup v2 kills the whole container.
            memory = {
                "workers": 1,
                "size": f"{megabytes}MB",
                "oomScoreAdj": _MAX_OOM_SCORE_ADJUSTMENT,
            }
            return chaos_mesh.STRESS_CHAOS, {**container_fields, "stressors": {"memory": memory}}
        case CampaignFault.NETWORK_DELAY:
            jitter = magnitude // _DELAY_TO_JITTER_RATIO
            delay = {"latency": f"{magnitude}ms", "jitter": f"{jitter}ms"}
            return chaos_mesh.NETWORK_CHAOS, {"action": "delay", "delay": delay}
        case CampaignFault.NETWORK_LOSS | CampaignFault.NETWORK_CORRUPT:
            action = fault.removeprefix("network-")
            return chaos_mesh.NETWORK_CHAOS, {"action": action, action: {action: str(magnitude)}}
        case CampaignFault.DISK:
            # `latency` is the only IOChaos action that cannot corrupt data.
            io_fields = {"action": "latency", "delay": f"{magnitude}ms", "percent": 100}
            return chaos_mesh.IO_CHAOS, {
                **container_fields,
                **io_fields,
                "volumePath": spec.volume_path,
            }
        case CampaignFault.HTTP_ABORT:
            return chaos_mesh.HTTP_CHAOS, {**http_fields, "target": "Request", "abort": True}
        case CampaignFault.HTTP_DELAY:
            delay_fields = {"target": "Request", "delay": f"{magnitude}ms"}
            return chaos_mesh.HTTP_CHAOS, {**http_fields, **delay_fields}
        case CampaignFault.HTTP_ERROR:
            error_fields = {"target": "Response", "replace": {"code": _HTTP_ERROR_STATUS}}
            return chaos_mesh.HTTP_CHAOS, {**http_fields, **error_fields}
        case CampaignFault.DNS:
            # The action `random` would send the pod's requests to arbitrary hosts.
            return chaos_mesh.DNS_CHAOS, {**container_fields, "action": "error"}
        case CampaignFault.CONTAINER_KILL:
            return chaos_mesh.POD_CHAOS, {**container_fields, "action": str(fault)}
        case CampaignFault.POD_KILL | CampaignFault.POD_FAILURE:
            return chaos_mesh.POD_CHAOS, {"action": str(fault)}
