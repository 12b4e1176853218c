"""Describes a candidate as a suspect: its cause, changes, evidence and propagation path."""

from cclh.api.causes import Cause, CauseReason, Change
from cclh.api.diagnosis import MAX_CHANGES, MAX_EVIDENCE, MAX_MESSAGE_LENGTH, Suspect
from cclh.api.enums import EntityKind
from cclh.api.findings import Finding
from cclh.diagnosis.changes.history import is_metadata_change, list_changes
from cclh.diagnosis.changes.rollouts import find_rollout
from cclh.diagnosis.checks.reporting import format_kubectl_command
from cclh.diagnosis.evidence import collect_evidence
from cclh.diagnosis.faults import follows_change
from cclh.diagnosis.propagation_path import find_propagation_path
from cclh.diagnosis.ranking import Candidate
from cclh.diagnosis.topology import Topology
from cclh.features.analysis.pipeline import Analysis
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.tables import Snapshot
from cclh.utils.masking import mask_text
from cclh.utils.text import limit_text, truncate_text

# Guesses. They bound the size of a resource's status.
_MAX_VALUE_LENGTH, _MAX_NAME_LENGTH = 200, 253
# The previous revision would fail in the same way.
_REVISION_INDEPENDENT_REASONS = (
    CauseReason.SCHEDULER_UNAVAILABLE, CauseReason.NODES_CORDONED, CauseReason.SCALED_TO_ZERO,
)  # fmt: skip


def create_suspect(analysis: Analysis, topology: Topology, candidate: Candidate) -> Suspect:
    """Return the suspect for `candidate`. Its texts are masked and bounded in length."""
    snapshot, finding, vertex = analysis.signals.snapshot, candidate.finding, candidate.vertex
    cause, changes, workload = finding.cause if finding else None, [], None
    if snapshot.objects and candidate.kind in (EntityKind.WORKLOAD, EntityKind.POD):
        workload = snapshot.object_index.workloads.get(candidate.entity)
    if workload:
        since, cause_object = (finding.since, finding.cause.object) if finding else (None, None)
        changes = list_changes(snapshot, workload, since, cause_object)
        if finding and _is_caused_by_rollout(snapshot, workload, finding, changes):
            cause = _add_undo_command(finding.cause, workload)
    evidence = [] if vertex is None else collect_evidence(analysis, vertex)
    if candidate.log_evidence:
        evidence = [*evidence[: MAX_EVIDENCE - 1], candidate.log_evidence]
    workload_name = candidate.entity if candidate.kind is EntityKind.WORKLOAD else None
    return Suspect(
        name=candidate.name,
        kind=candidate.kind,
        workload=workload_name or (None if vertex is None else analysis.vertices.workloads[vertex]),
        probability=min(round(candidate.probability, 4), 1.0),
        failure_type=candidate.failure_type,
        cause=cause and _limit_cause(cause),
        changes=[_limit_change(change) for change in changes[:MAX_CHANGES]],
        ready_pods=workload.ready_count if workload and not workload.is_batch else None,
        evidence=evidence,
        path=find_propagation_path(analysis, topology, candidate),
    )


def _is_caused_by_rollout(
    snapshot: Snapshot, workload: Workload, finding: Finding, changes: list[Change]
) -> bool:
    """Return whether `finding` followed a rollout, and no change to the object behind it."""
    rollout = find_rollout(snapshot, workload)
    if not rollout.can_undo or finding.cause.reason in _REVISION_INDEPENDENT_REASONS:
        return False
    recent_changes = [
        change
        for change in changes
        if change.time and not is_metadata_change(change) and follows_change(finding, change.time)
    ]
    is_object_edited = any(
        change not in rollout.changes
        and change.object == finding.cause.object
        and finding.cause.reason is not CauseReason.QUOTA_EXCEEDED
        for change in recent_changes
    )
    return not is_object_edited and any(change in rollout.changes for change in recent_changes)


def _add_undo_command(cause: Cause, workload: Workload) -> Cause:
    target = f"{workload.kind.lower()}/{workload.name}"
    next_step = f"Roll {workload.kind} {workload.name} back to its previous revision."
    if workload.kind == "StatefulSet" and workload.unready_pods:
        next_step += " Then delete its unready pods, which the controller does not replace."
    if cause.reason is not CauseReason.CONFIG_CHANGED:
        next_step = f"{cause.next_step} To recover first: {next_step[0].lower()}{next_step[1:]}"
    command = format_kubectl_command(workload.namespace, "rollout", "undo", target)
    return cause.model_copy(update={"next_step": next_step, "command": command})


def _limit_cause(cause: Cause) -> Cause:
    # A truncated command could do something else, so one that is too long is omitted.
    command = cause.command and mask_text(cause.command)
    return Cause(
        reason=cause.reason,
        object=cause.object
        and cause.object.model_copy(
            update={"name": truncate_text(cause.object.name, _MAX_NAME_LENGTH)}
        ),
        container=cause.container and truncate_text(cause.container, _MAX_NAME_LENGTH),
        message=limit_text(cause.message, MAX_MESSAGE_LENGTH),
        next_step=limit_text(cause.next_step, MAX_MESSAGE_LENGTH),
        command=command if command and len(command) <= MAX_MESSAGE_LENGTH else None,
    )


def _limit_change(change: Change) -> Change:
    texts = {name: getattr(change, name) for name in ("field", "before", "after", "manager")}
    return change.model_copy(
        update={name: text and limit_text(text, _MAX_VALUE_LENGTH) for name, text in texts.items()}
    )
