"""Recognizes the workloads whose pods start and stop by design: Jobs, rollouts and drains."""

from datetime import timedelta

import numpy as np
import polars as pl

from cclh.features.analysis.pipeline import Analysis
from cclh.features.analysis.symptoms import Symptom, compute_user_impact
from cclh.snapshot.objects.index import Workload, get_key
from cclh.snapshot.objects.workloads import CRON_JOB_POD_NAME
from cclh.snapshot.tables import Reason
from cclh.utils.arrays import Bools
from cclh.utils.kubernetes_objects import list_container_statuses

# All numbers in this module are guesses. A clear change has a symptom score of about 1.
# Requests suffer from this score.
_IMPACT_THRESHOLD = 0.8
# A workload is faulty without any effect on requests if one of these symptoms of a running pod
# reaches this score. A pod that starts has a lower one.
_POD_SYMPTOMS = (Symptom.CPU, Symptom.MEMORY, Symptom.DISK, Symptom.BROKEN_TRANSITION)
_POD_SYMPTOM_THRESHOLD = 1.5
# An onset this long after an operation is still that operation.
_MAX_ONSET_DELAY = timedelta(minutes=1)


def flag_routine_operations(analysis: Analysis) -> Bools:
    """Return a mask of the vertices of such workloads, unless any request suffers.

    A Job or a rollout that fails is reported by the checks.
    """
    vertices = analysis.vertices
    workloads = _list_jobs(analysis) | _list_replaced_workloads(analysis)
    if not workloads or compute_user_impact(analysis.symptoms).max() >= _IMPACT_THRESHOLD:
        return np.zeros(len(vertices), dtype=bool)
    return np.array([workload in workloads for workload in vertices.workloads])


def _list_jobs(analysis: Analysis) -> set[str]:
    vertices, workloads = analysis.vertices, analysis.signals.snapshot.object_index.workloads
    return {name for name, workload in workloads.items() if workload.is_batch} | {
        workload
        for name, workload in zip(vertices.names, vertices.workloads, strict=True)
        if workload and (match := CRON_JOB_POD_NAME.fullmatch(name)) and match[1] == workload
    }


def _list_replaced_workloads(analysis: Analysis) -> set[str]:
    """Return the workloads that were updated, scaled or drained, and whose pods are healthy."""
    snapshot, vertices = analysis.signals.snapshot, analysis.vertices
    if not snapshot.objects:
        return set()
    index, names = snapshot.object_index, set()
    cordoned_nodes = {
        get_key(node)[1]
        for node in index.list_objects("Node")
        if node.get("spec", {}).get("unschedulable")
    }
    events = snapshot.events.filter(pl.col("time") >= analysis.onset - _MAX_ONSET_DELAY)
    for entity, reason in set(events["entity", "reason"].rows()):
        vertex = vertices.index.get(entity)
        if vertex is None or not (
            workload := index.workloads.get(vertices.workloads[vertex] or "")
        ):
            continue
        # After a drain, the other replicas use more resources until the new pod is ready.
        is_drained = reason == Reason.DELETED and vertices.hosts[vertex] in cordoned_nodes
        is_updated = reason in (Reason.ROLLOUT, Reason.SCALED)
        if is_drained or (is_updated and not _has_pod_symptoms(analysis, workload)):
            names.add(workload.entity)
    return {name for name in names if not index.workloads[name].unavailable_fraction}


def _has_pod_symptoms(analysis: Analysis, workload: Workload) -> bool:
    index = analysis.signals.snapshot.object_index
    for pod in workload.active_pods:
        vertex = analysis.vertices.index.get(index.format_entity(*get_key(pod)))
        if any(status.get("restartCount") for status in list_container_statuses(pod)) or (
            vertex is not None
            and any(
                analysis.symptoms[name][vertex] >= _POD_SYMPTOM_THRESHOLD for name in _POD_SYMPTOMS
            )
        ):
            return True
    return False
