"""Parses the scheduler's message, and tells a lasting rejection from one that will clear."""

import re
from functools import lru_cache

from cclh.diagnosis.checks.state.events import find_event
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.times import GRACE_SECONDS, is_shutting_down
from cclh.utils.kubernetes_objects import get_condition

# Derived: the cluster autoscaler's default for --max-node-provision-time.
_NODE_PROVISIONING_SECONDS = 900
_OBJECTION = re.compile(r"[:,] (\d{1,6}) ([^,]+)")
# The scheduler's filters for these run only on nodes that pass cordons, taints and selectors.
_LATE_OBJECTION = re.compile(
    r"Insufficient|Too many pods|ports|(?i:volume|storage)|pod.{0,2}(?:anti-)?affinity|topology"
)


@lru_cache(maxsize=256)
def parse_objections(message: str) -> tuple[tuple[str, int], ...]:
    """Return each objection in the scheduler's `message`, with its number of nodes."""
    summary = message.partition(". ")[0].rstrip(".")
    return tuple((text, int(count)) for count, text in _OBJECTION.findall(summary))


def count_objections(pod: FailingPod, phrase: str) -> int:
    """Return the number of nodes whose objection to `pod` contains `phrase`."""
    return sum(count for text, count in parse_objections(pod.scheduler_message) if phrase in text)


def has_eligible_node(pod: FailingPod) -> bool:
    """Return whether some node passes the cordons, taints and selectors for `pod`."""
    if objections := parse_objections(pod.scheduler_message):
        return any(_LATE_OBJECTION.search(text) for text, _ in objections)
    return bool(pod.context.nodes.compute_fit(pod.spec).available)


def is_unschedulable(pod: FailingPod) -> bool:
    """Return whether the scheduler rejects `pod`, and nothing under way will change that.

    A pod that waits for an unhealthy node is part of that node's finding.
    """
    is_rejected = get_condition(pod.item, "PodScheduled").get("status") == "False"
    if pod.age < GRACE_SECONDS or pod.spec.get("schedulingGates"):
        return False
    if not (is_rejected or pod.scheduler_message):
        return False
    scale_up = find_event(
        pod.events, "TriggeredScaleUp", "Nominated", "NotTriggerScaleUp", "FailedScaleUp"
    )
    is_node_expected = pod.item.get("status", {}).get("nominatedNodeName") or (
        scale_up and scale_up.reason in ("TriggeredScaleUp", "Nominated")
    )
    if is_node_expected and pod.age < _NODE_PROVISIONING_SECONDS:
        return False
    if has_eligible_node(pod) and _has_terminating_replica(pod):
        return False
    return not pod.context.nodes.find_blocking_node(pod.item)


def _has_terminating_replica(pod: FailingPod) -> bool:
    """Return whether a replica is shutting down, so that its replacement may fit afterwards."""
    return any(
        replica.get("spec", {}).get("nodeName") and is_shutting_down(replica, pod.now)
        for replica in pod.workload.pods
    )
