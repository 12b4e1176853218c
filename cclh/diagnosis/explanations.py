"""Decides whether one fault explains another, so that a victim is never named as a culprit."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from cclh.api.causes import CauseReason as Reason
from cclh.api.enums import EntityKind
from cclh.api.findings import Finding, Impact
from cclh.diagnosis import reasons
from cclh.diagnosis.overrides import OVERLOAD
from cclh.diagnosis.ranking import Candidate
from cclh.diagnosis.topology import Topology

# A guess: an effect can be recorded this long before its cause, since probes and Events lag.
_MAX_EFFECT_LEAD = timedelta(minutes=2)
# A guess: a call alone does not link a failure to an outage that is this much older.
_MAX_EFFECT_DELAY = timedelta(minutes=15)
# The network gives these types to a workload whose callee fails, or whose caller has stopped.
_VICTIM_TYPES = (reasons.CODE_ERROR, reasons.POD_FAILURE)
_RESOURCE_TYPES = ("cpu", "memory", "disk")
# A client with one of these times out on a dependency that is healthy.
_CLIENT_REASONS = (
    Reason.WRONG_ADDRESS, Reason.DNS_FAILURE, Reason.NETWORK_POLICY_BLOCKED, Reason.CPU_THROTTLED,
)  # fmt: skip
# A callee that is slow, or too much traffic, can produce these without a crash.
_SLOWDOWN_REASONS = reasons.PROBE_REASONS | {Reason.DEPENDENCY_TIMEOUT, Reason.AUTOSCALER_AT_LIMIT}


@dataclass(frozen=True)
class Fault:
    """The deepest finding of one entity, with its relations to the other entities."""

    finding: Finding
    topology: Topology
    is_old: bool  # it was present before the incident
    follows_rollout: bool  # the workload's pod template changed shortly before it

    @property
    def entity(self) -> str:
        return self.finding.entity

    @cached_property
    def dependents(self) -> set[str]:
        """The entities whose requests or pods can fail because of this fault."""
        if self.finding.impact in (Impact.NONE, Impact.STALLED):
            return set(self.finding.affected_entities)
        affected = self.finding.affected_entities
        return self.topology.find_dependents(self.finding.entity, *affected).union(affected)


def find_explaining_fault(fault: Fault, faults: Sequence[Fault]) -> Fault | None:
    """Return the first other of `faults` of which `fault` is an effect, if any.

    Of two faults that explain each other, the one that is earlier in `faults` is the cause.
    """
    is_earlier = True
    for other in faults:
        if other is fault:
            is_earlier = False
        elif _explains_fault(other, fault) and (is_earlier or not _explains_fault(fault, other)):
            return other
    return None


def is_explained_by_telemetry(fault: Fault, suspect: Candidate) -> bool:
    """Return whether `fault` is an effect of the fault that the network sees in `suspect`."""
    finding, topology = fault.finding, fault.topology
    reason = finding.cause.reason
    if suspect.entity == finding.entity or fault.follows_rollout:
        return False
    if suspect.kind is EntityKind.NODE:
        is_hosted = finding.entity in topology.find_dependents(suspect.entity)
        return is_hosted and reason in _SLOWDOWN_REASONS | {Reason.EVICTED, Reason.CPU_THROTTLED}
    if suspect.failure_type in _VICTIM_TYPES:
        return False
    if suspect.failure_type == OVERLOAD:
        is_callee = finding.entity in topology.find_dependencies(suspect.entity)
        return is_callee and reason in (Reason.CPU_THROTTLED, Reason.DEPENDENCY_TIMEOUT)
    if reason is Reason.DEPENDENCY_TIMEOUT and suspect.entity in finding.affected_entities:
        return finding.confidence < suspect.workload_probability
    return reason in _SLOWDOWN_REASONS and finding.entity in topology.find_dependents(
        suspect.entity
    )


def explains_telemetry(fault: Fault, suspect: Candidate) -> bool:
    """Return whether the anomaly that the network sees in `suspect` is an effect of `fault`."""
    finding, has_victim_type = fault.finding, suspect.failure_type in _VICTIM_TYPES
    if fault.is_old:
        return finding.is_outage and has_victim_type and suspect.entity in fault.dependents
    if finding.impact is Impact.OUT_OF_SERVICE:
        # The call graph may lack the edge, so the failure type is sufficient.
        return has_victim_type or suspect.entity in fault.dependents
    if finding.impact is Impact.DEGRADED and suspect.failure_type not in _RESOURCE_TYPES:
        return has_victim_type or suspect.entity in fault.dependents
    return False


def _explains_fault(cause: Fault, effect: Fault) -> bool:
    root, finding = cause.finding, effect.finding
    reason = finding.cause.reason
    if root.impact is Impact.NONE:
        return False
    is_affected = finding.entity in root.affected_entities
    if root.kind is EntityKind.NODE and reason in reasons.NODE_EFFECT_REASONS:
        is_affected |= finding.entity in cause.topology.list_hosted_entities(root.entity)
        if is_affected:
            return _are_concurrent(root, finding)
    if reason is Reason.DEPENDENCY_TIMEOUT:
        is_client = (
            root.cause.reason in _CLIENT_REASONS and root.entity in finding.affected_entities
        )
        return is_client or finding.entity in cause.dependents
    if is_affected:
        # Its own errors name the cause, unless the cause is only a timeout after its rollout.
        if root.cause.reason is Reason.DEPENDENCY_TIMEOUT and effect.follows_rollout:
            return False
        return reason in reasons.GENERIC_REASONS or reason is Reason.CONFIG_CHANGED
    return (
        reason in reasons.GENERIC_REASONS | {Reason.CONFIG_CHANGED}
        and root.is_outage
        and finding.entity in cause.dependents
        and _are_concurrent(root, finding)
    )


def _are_concurrent(cause: Finding, effect: Finding) -> bool:
    if cause.since is None or effect.since is None:
        return True
    return -_MAX_EFFECT_LEAD <= effect.since - cause.since <= _MAX_EFFECT_DELAY
