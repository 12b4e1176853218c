"""Builds the inventory of a window from the cluster state and the pod history.

It holds the listed pods that ran during the window, the last pod of each failed Job, and the
deleted pods that appear in Prometheus or in an Event.
"""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from cclh.snapshot.inventory import cluster_state, pod_history
from cclh.snapshot.inventory.pod_index import Pod, Service
from cclh.snapshot.objects import value_masking
from cclh.snapshot.objects.services import SERVICE_NAME_LABEL
from cclh.snapshot.objects.workloads import resolve_workload
from cclh.snapshot.period import Period
from cclh.utils.kubernetes_objects import (
    SUFFIX_CHARACTER_PATTERN,
    KubernetesObject,
    get_condition,
    get_controller,
    get_creation_time,
    get_sidecar_names,
    list_container_statuses,
    list_event_times,
    parse_time,
)

# Derived: Kubernetes truncates `generateName` to 58 characters and appends 5 random ones.
_MAX_GENERATED_PREFIX_LENGTH = 58
_RANDOM_SUFFIX_LENGTH = 5
_ALIAS_LABELS = ("app", "app.kubernetes.io/name", "service.istio.io/canonical-name")


def list_pods_and_services(
    period: Period,
    state: cluster_state.ClusterState,
    past_pods: pod_history.PodHistory,
) -> tuple[list[Pod], list[Service]]:
    """Return the selected pods that existed during `period`, and the Services."""
    pods: list[Pod] = []
    services: list[Service] = []
    for namespace in state.namespaces:
        resolver = _WorkloadResolver(namespace, past_pods)
        failed_runs = _find_failed_runs(namespace, resolver)
        pods_by_name = {
            name: _parse_pod(item, resolver)
            for name, item in namespace.pods.items()
            if get_creation_time(item) <= period.end
            and (name in failed_runs or not _is_finished_before(item, period))
        }
        for observed_pod in (
            *past_pods.list_pods(namespace.name),
            *_list_event_pods(namespace, period),
        ):
            existing_pod = pods_by_name.get(observed_pod.name)
            if existing_pod is None and not _is_finished_before(
                namespace.pods.get(observed_pod.name), period
            ):
                pods_by_name[observed_pod.name] = resolver.complete_deleted_pod(observed_pod)
            elif existing_pod is not None and existing_pod.is_deleted and not existing_pod.node:
                pods_by_name[observed_pod.name] = dataclasses.replace(
                    existing_pod, node=observed_pod.node
                )
        selected_pods = list(_filter_selected_pods(pods_by_name.values(), namespace, resolver))
        pods += selected_pods
        services += _build_services(namespace, selected_pods, resolver)
    return pods, services


class _WorkloadResolver:
    """Resolves a pod's workload and revision, even if its ReplicaSet or Job was deleted."""

    def __init__(
        self, namespace: cluster_state.NamespaceState, past_pods: pod_history.PodHistory
    ) -> None:
        self._workload_names = namespace.workload_names
        self._parents = dict(past_pods.list_controller_owners(namespace.name))
        self._creators = dict(past_pods.list_pod_controllers(namespace.name))
        for resource, kind in (("replicasets", "ReplicaSet"), ("jobs", "Job")):
            for item in namespace.get_objects(resource):
                name = item["metadata"]["name"]
                self._parents[kind, name] = (get_controller(item) or (kind, name))[1]
        pod_controllers = filter(None, map(get_controller, namespace.get_objects("pods")))
        self._creators_by_prefix = {
            f"{name}-"[:_MAX_GENERATED_PREFIX_LENGTH]: (kind, name)
            for kind, name in (*self._parents, *pod_controllers)
        }
        current_pods = (_parse_pod(item, self) for item in namespace.get_objects("pods"))
        self._aliases = {pod.workload: pod.aliases for pod in current_pods if pod.workload}

    def resolve_workload(
        self, pod: str, owner: tuple[str, str] | None
    ) -> tuple[str | None, str | None]:
        """Return the workload and revision of `pod`, given its controller `owner` (kind, name)."""
        workload, revision = resolve_workload(pod, owner, self._parents)
        if owner and workload:
            workload = self._workload_names.get_unique_name(owner[0], workload)
        return workload, revision

    def complete_deleted_pod(self, pod: Pod) -> Pod:
        """Return the deleted `pod` with its workload, revision and aliases filled in."""
        workload, revision = self.resolve_workload(pod.name, self._infer_creator(pod.name))
        aliases = self._aliases.get(workload or "", ())
        return dataclasses.replace(pod, workload=workload, revision=revision, aliases=aliases)

    def _infer_creator(self, pod: str) -> tuple[str, str] | None:
        """Return the controller (kind, name) of `pod`, from the history or else from its name."""
        prefix = pod.rpartition("-")[0]
        prefix_match = self._creators_by_prefix.get(
            pod[:-_RANDOM_SUFFIX_LENGTH]
        ) or self._creators_by_prefix.get(f"{prefix}-")
        if creator := self._creators.get(pod) or prefix_match:
            return creator
        if re.search(rf"-{SUFFIX_CHARACTER_PATTERN}{{5}}$", pod):
            return ("Job" if re.search(r"-\d{8,}$", prefix) else "ReplicaSet"), prefix
        return ("StatefulSet", prefix) if re.search(r"-\d+$", pod) else None


def _parse_pod(item: KubernetesObject, resolver: _WorkloadResolver) -> Pod:
    metadata, spec, status = item["metadata"], item["spec"], item.get("status", {})
    workload, revision = resolver.resolve_workload(metadata["name"], get_controller(item))
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        workload=workload,
        node=spec.get("nodeName"),
        revision=revision or metadata.get("labels", {}).get("controller-revision-hash"),
        ips=tuple(entry["ip"] for entry in status.get("podIPs", ())),
        host_ip=status.get("hostIP"),
        host_network=spec.get("hostNetwork", False),
        aliases=tuple(filter(None, _list_aliases(item))),
        containers=(*(entry["name"] for entry in spec["containers"]), *get_sidecar_names(item)),
    )


def _list_aliases(item: KubernetesObject) -> Iterator[str | None]:
    """Yield the service names that the labels, annotations and `env` of the pod `item` declare."""
    metadata = item["metadata"]
    yield from (metadata.get("labels", {}).get(label) for label in _ALIAS_LABELS)
    yield metadata.get("annotations", {}).get(value_masking.SERVICE_NAME_ANNOTATION)
    for container in item["spec"]["containers"]:
        for variable in container.get("env", ()):
            if variable["name"] in value_masking.SERVICE_NAME_VARIABLES:
                yield variable.get("value")


def _find_failed_runs(
    namespace: cluster_state.NamespaceState, resolver: _WorkloadResolver
) -> set[str]:
    """Return the newest pod of each Job or CronJob, if it failed. Its log has the cause."""
    newest_pods = {}
    for item in sorted(namespace.get_objects("pods"), key=get_creation_time):
        if (controller := get_controller(item)) and controller[0] == "Job":
            workload, _ = resolver.resolve_workload(item["metadata"]["name"], controller)
            newest_pods[workload] = item
    return {
        item["metadata"]["name"]
        for item in newest_pods.values()
        if item.get("status", {}).get("phase") == "Failed"
    }


def _is_finished_before(item: KubernetesObject | None, period: Period) -> bool:
    """Return whether the pod `item` finished before `period`, like an old Job or evicted pod."""
    if item is None or item.get("status", {}).get("phase") not in ("Succeeded", "Failed"):
        return False
    transition_time = parse_time(get_condition(item, "Ready").get("lastTransitionTime"))
    finish_times = (
        status["state"].get("terminated", {}).get("finishedAt")
        for status in list_container_statuses(item)
    )
    times = [transition_time, get_creation_time(item), *map(parse_time, finish_times)]
    return max(filter(None, times)) < period.start


def _list_event_pods(namespace: cluster_state.NamespaceState, period: Period) -> Iterator[Pod]:
    """Yield the pods that have an Event during `period`."""
    for event in namespace.get_objects("events"):
        subject = event["involvedObject"]
        if subject.get("kind") == "Pod" and any(map(period.is_in_range, list_event_times(event))):
            node = event.get("source", {}).get("host")
            yield Pod(namespace.name, subject["name"], node=node, is_deleted=True)


def _filter_selected_pods(
    pods: Iterable[Pod], namespace: cluster_state.NamespaceState, resolver: _WorkloadResolver
) -> Iterator[Pod]:
    """Yield the `pods` that match the request's selector.

    The labels of a deleted pod are unknown, so it matches if its ReplicaSet or another pod of its
    revision does.
    """
    selected = namespace.selected_names
    if selected is None:
        yield from pods
        return
    revisions = {
        resolver.resolve_workload(name, get_controller(namespace.pods[name]))
        if name in namespace.pods
        else resolver.resolve_workload("", ("ReplicaSet", name))
        for name in selected
    } - {(None, None)}
    for pod in pods:
        if pod.name in selected or (pod.is_deleted and (pod.workload, pod.revision) in revisions):
            yield pod


def _build_services(
    namespace: cluster_state.NamespaceState, pods: list[Pod], resolver: _WorkloadResolver
) -> Iterator[Service]:
    """Yield the Services of `namespace`. Deleted pods are added to those of their workload."""
    endpoint_pods = defaultdict(set)
    for item in namespace.get_objects("endpointslices"):
        service = item["metadata"].get("labels", {}).get(SERVICE_NAME_LABEL)
        for endpoint in item.get("endpoints") or ():
            endpoint_pods[service].add(endpoint.get("targetRef", {}).get("name"))
    pods_by_label = defaultdict(set)
    for name, item in namespace.pods.items():
        for label in item["metadata"].get("labels", {}).items():
            pods_by_label[label].add(name)
    deleted_pods = defaultdict(set)
    for pod in pods:
        if pod.is_deleted and pod.workload:
            deleted_pods[pod.workload].add(pod.name)
    for item in namespace.get_objects("services"):
        name, spec = item["metadata"]["name"], item["spec"]
        current_pods = endpoint_pods[name] & namespace.pods.keys()
        if selector := spec.get("selector"):  # also finds pods that have no address yet
            current_pods |= set.intersection(*(pods_by_label[label] for label in selector.items()))
        workloads = {
            resolver.resolve_workload(pod_name, get_controller(namespace.pods[pod_name]))[0]
            for pod_name in current_pods
        }
        former_pods = (deleted_pods.get(workload or "", ()) for workload in workloads or {name})
        ips = tuple(ip for ip in spec.get("clusterIPs", ()) if ip != "None")
        yield Service(namespace.name, name, ips, frozenset(current_pods.union(*former_pods)))
