"""Finds the pods that a kubelet evicted. An eviction through the API, as in a drain, is none."""

from datetime import datetime
from typing import NamedTuple

from cclh.diagnosis.checks.state.times import find_creation_time, find_transition_time
from cclh.snapshot.objects.containers import list_containers
from cclh.snapshot.objects.index import ObjectIndex, Workload, get_key
from cclh.utils.kubernetes_objects import KubernetesObject, list_event_times

# The kubelet's messages for an eviction because of the node, as opposed to the pod's own limits.
_NODE_PHRASES = ("The node was low on resource", "The node had condition")
_LIMIT_PHRASES = ("ephemeral", "EmptyDir")


class Eviction(NamedTuple):
    workload: Workload
    pod: KubernetesObject
    node: str
    time: datetime
    message: str

    @property
    def is_caused_by_node(self) -> bool:
        return any(phrase in self.message for phrase in _NODE_PHRASES)


def list_evictions(index: ObjectIndex, start: datetime) -> list[Eviction]:
    """Return the evictions since `start`, oldest first."""
    evictions = {}
    for pod in index.list_objects("Pod"):
        status = pod.get("status", {})
        if status.get("reason") == "Evicted":
            times = [container.exit_time for container in list_containers(pod)]
            times += [find_transition_time(pod, "DisruptionTarget"), find_creation_time(pod)]
            evictions[get_key(pod), pod["metadata"].get("uid")] = Eviction(
                index.get_pod_workload(pod),
                pod,
                pod.get("spec", {}).get("nodeName", ""),
                max(filter(None, times), default=start),
                status.get("message", "Evicted").strip(),
            )
    # A StatefulSet replaces an evicted pod under the same name, so that only the Event remains.
    for event in index.list_objects("Event"):
        if event.get("reason") != "Evicted":
            continue
        subject, message = event.get("involvedObject", {}), event.get("message", "").strip()
        key = subject.get("namespace", ""), subject.get("name", "")
        item, event_times = index.get_object("Pod", *key), list_event_times(event)
        if item and event_times and any(text in message for text in _NODE_PHRASES + _LIMIT_PHRASES):
            node = event.get("source", {}).get("host") or item.get("spec", {}).get("nodeName", "")
            evictions[key, subject.get("uid", item["metadata"].get("uid"))] = Eviction(
                index.get_pod_workload(item), item, node, event_times[-1], message
            )
    recent = (eviction for eviction in evictions.values() if eviction.time >= start)
    return sorted(recent, key=lambda eviction: eviction.time)
