"""The input of a pod check: one pod that is not ready or that has restarted."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from cclh.api.causes import CauseReason, ObjectReference
from cclh.api.findings import Finding
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding, format_kubectl_command
from cclh.diagnosis.checks.state.events import Event, find_event, read_events
from cclh.diagnosis.checks.state.times import find_creation_time, get_age
from cclh.snapshot.objects.containers import Container, list_containers
from cclh.snapshot.objects.index import Workload
from cclh.utils.kubernetes_objects import KubernetesObject, get_condition

type PodCheck = Callable[[FailingPod], Finding | None]

_CREATING_REASONS = ("ContainerCreating", "PodInitializing")


class FailingPod:
    """A pod that represents `group`, the pods of `workload` that are in the same state."""

    def __init__(
        self,
        context: CheckContext,
        workload: Workload,
        item: KubernetesObject,
        group: Sequence[KubernetesObject],
    ) -> None:
        self.context, self.index, self.now = context, context.index, context.snapshot.end
        self.workload, self.item, self.group = workload, item, group
        self.name: str = item["metadata"]["name"]
        self.spec: KubernetesObject = item.get("spec", {})
        self.containers = list_containers(item)
        self.events = read_events(self.index, item)
        self.creation_time = find_creation_time(item)
        self.age = get_age(self.creation_time, self.now)

    @cached_property
    def scheduler_message(self) -> str:
        """The scheduler's latest reason for not assigning a node, or an empty string."""
        event = find_event(self.events, "FailedScheduling")
        message = get_condition(self.item, "PodScheduled").get("message")
        return str(message or (event.message if event else ""))

    @cached_property
    def setup_failures(self) -> list[Event]:
        """The Events of failures to set up volumes or the sandbox, if they still block the pod."""
        if not self.is_creating:
            return []
        failures = []
        for event in self.events:
            if event.reason in ("Pulling", "Pulled", "Created"):
                break
            if event.reason.startswith("Failed") and event.reason != "FailedScheduling":
                failures.append(event)
        return failures

    @property
    def is_creating(self) -> bool:
        """Whether the kubelet has not yet tried to create any container."""
        return all(
            container.waiting_reason in _CREATING_REASONS or not container.status
            for container in self.containers
        )

    def list_start_errors(self, container: Container) -> list[str]:
        """Return the kubelet's errors from starting `container`, newest first."""
        messages = [
            event.message.removeprefix("Error: ")
            for event in self.events
            if event.reason in ("Failed", "InspectFailed", "ErrImageNeverPull")
            and event.is_about(container.name)
        ]
        if container.waiting_reason != "CrashLoopBackOff":
            messages.insert(0, container.waiting_message)
        if container.has_failed_to_start:
            messages.insert(0, container.termination.get("message", ""))
        return list(filter(None, messages))

    def create_reference(self, kind: str, name: str) -> ObjectReference:
        return self.index.create_reference(kind, self.workload.namespace, name)

    def format_command(self, *arguments: str) -> str:
        return format_kubectl_command(self.workload.namespace, *arguments)

    def create_finding(
        self, reason: CauseReason, *, since: datetime | None = None, **fields: Any
    ) -> Finding:
        """Return a finding about the group. `fields` are those of `reporting.create_finding`.

        `since` defaults to the pod's creation, and `command` to a description of the pod.
        """
        if "command" not in fields:
            fields["command"] = self.format_command("describe", "pod", self.name)
        since = since or self.creation_time
        return create_finding(
            self.index, self.workload, reason, pods=self.group, since=since, **fields
        )
