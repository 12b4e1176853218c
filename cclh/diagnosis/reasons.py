"""What each cause reason implies: its failure type, its depth, and what else can produce it."""

from collections import defaultdict
from collections.abc import Iterable

from cclh.api.causes import CauseReason as Reason
from cclh.api.findings import Finding, Impact

BAD_CONFIG, CODE_ERROR = "bad-config", "code-error"
POD_FAILURE, DEPENDENCY_FAILURE = "pod-failure", "dependency-failure"

PROBE_REASONS = frozenset(
    {Reason.LIVENESS_PROBE_FAILED, Reason.READINESS_PROBE_FAILED, Reason.STARTUP_PROBE_FAILED}
)
SCHEDULING_REASONS = frozenset({
    Reason.INSUFFICIENT_CPU, Reason.INSUFFICIENT_MEMORY, Reason.INSUFFICIENT_RESOURCE,
    Reason.NODE_SELECTOR_MISMATCH, Reason.NODE_AFFINITY_MISMATCH, Reason.UNTOLERATED_TAINT,
    Reason.NODES_CORDONED, Reason.POD_AFFINITY_CONFLICT, Reason.SCHEDULER_UNAVAILABLE,
})  # fmt: skip
# These say that a workload fails but not why, so a failed dependency can produce them.
GENERIC_REASONS = PROBE_REASONS | {
    Reason.CONTAINER_CRASHED, Reason.INIT_CONTAINER_FAILED, Reason.JOB_FAILED,
    Reason.DEPENDENCY_TIMEOUT, Reason.AUTOSCALER_AT_LIMIT,
}  # fmt: skip
# A failed node can produce these in the workloads that it hosts.
NODE_EFFECT_REASONS = GENERIC_REASONS | SCHEDULING_REASONS | {
    Reason.EVICTED, Reason.OOM_KILLED, Reason.VOLUME_MOUNT_FAILED,
}  # fmt: skip
# A resource, network or process fault of a pod, which telemetry shows, can produce these.
RUNTIME_REASONS = PROBE_REASONS | {
    Reason.CONTAINER_CRASHED, Reason.OOM_KILLED, Reason.CPU_THROTTLED, Reason.EVICTED,
    Reason.DEPENDENCY_TIMEOUT, Reason.AUTOSCALER_AT_LIMIT,
}  # fmt: skip

# Any other reason is a bad configuration.
_REASONS_BY_FAILURE_TYPE = {
    "unschedulable": SCHEDULING_REASONS | {Reason.NO_MATCHING_VOLUME},
    "startup-failure": {
        Reason.REGISTRY_UNREACHABLE, Reason.VOLUME_MOUNT_FAILED, Reason.INIT_CONTAINER_FAILED,
        Reason.PORT_CONFLICT, Reason.CONTAINER_CRASHED, Reason.STARTUP_PROBE_FAILED,
    },
    DEPENDENCY_FAILURE: {
        Reason.PERMISSION_DENIED, Reason.CERTIFICATE_INVALID, Reason.RATE_LIMITED,
        Reason.CONNECTION_LIMIT_REACHED, Reason.DEPENDENCY_READ_ONLY,
        Reason.DEPENDENCY_OUT_OF_MEMORY, Reason.DEPENDENCY_TIMEOUT,
    },
    "job-failure": {Reason.JOB_FAILED},
    "node-failure": {
        Reason.KUBELET_UNAVAILABLE, Reason.CONTAINER_RUNTIME_UNAVAILABLE, Reason.NODE_PRESSURE,
    },
    POD_FAILURE: {Reason.LIVENESS_PROBE_FAILED, Reason.READINESS_PROBE_FAILED},
    "pod-kill": {Reason.EVICTED},
    "cpu": {Reason.CPU_THROTTLED},
    "memory": {Reason.OOM_KILLED},
    "disk": {Reason.VOLUME_FULL},
    "overload": {Reason.AUTOSCALER_AT_LIMIT},
}  # fmt: skip
_FAILURE_TYPES = {
    reason: name for name, reasons in _REASONS_BY_FAILURE_TYPE.items() for reason in reasons
}
# On one workload, each of these can be the effect of a later one, or of any reason not listed.
_REASONS_BY_DEPTH = (
    Reason.DEPENDENCY_TIMEOUT, Reason.AUTOSCALER_AT_LIMIT, Reason.CONFIG_CHANGED,
    Reason.READINESS_PROBE_FAILED, Reason.CONTAINER_CRASHED, Reason.LIVENESS_PROBE_FAILED,
    Reason.STARTUP_PROBE_FAILED, Reason.CPU_THROTTLED, Reason.EVICTED, Reason.JOB_FAILED,
    Reason.INIT_CONTAINER_FAILED,
)  # fmt: skip
_DEPTHS = {reason: depth for depth, reason in enumerate(_REASONS_BY_DEPTH)}
# A guess: a less confident finding neither replaces nor explains another.
_MIN_CONFIDENCE = 0.6


def get_failure_type(reason: Reason) -> str:
    return _FAILURE_TYPES.get(reason, BAD_CONFIG)


def group_by_entity(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.entity].append(finding)
    return groups


def is_confident(finding: Finding) -> bool:
    return finding.confidence >= _MIN_CONFIDENCE


def select_deepest_finding(findings: Iterable[Finding]) -> Finding:
    """Return the one of an entity's `findings` that best explains the others."""
    return max(
        findings,
        key=lambda finding: (
            finding.impact > Impact.NONE,
            is_confident(finding),
            _DEPTHS.get(finding.cause.reason, len(_DEPTHS)),
            finding.impact,
            finding.confidence,
            finding.unavailable_fraction,
        ),
    )
