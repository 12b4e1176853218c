"""Joins the spec and the status of a pod's containers."""

from dataclasses import dataclass
from datetime import datetime

from cclh.utils.kubernetes_objects import KubernetesObject, list_container_statuses, parse_time


@dataclass(slots=True)
class Container:
    name: str
    spec: KubernetesObject
    status: KubernetesObject
    is_init: bool  # runs to completion before the others; false for a native sidecar

    @property
    def termination(self) -> KubernetesObject:
        """The end of its latest finished run, or an empty dict."""
        return get_last_termination(self.status)

    @property
    def state(self) -> KubernetesObject:
        state: KubernetesObject = self.status.get("state", {})
        return state

    @property
    def waiting_reason(self) -> str:
        return str(self.state.get("waiting", {}).get("reason", ""))

    @property
    def waiting_message(self) -> str:
        return str(self.state.get("waiting", {}).get("message", ""))

    @property
    def is_ready(self) -> bool:
        return bool(self.status.get("ready"))

    @property
    def is_running(self) -> bool:
        return "running" in self.state

    @property
    def has_failed_to_start(self) -> bool:
        """Whether its latest attempt ended before the runtime could start the process."""
        return self.termination.get("reason") in ("StartError", "ContainerCannotRun")

    @property
    def restart_count(self) -> int:
        return int(self.status.get("restartCount", 0))

    @property
    def start_time(self) -> datetime | None:
        """When the current run began, or None if the container is not running."""
        return parse_time(self.state.get("running", {}).get("startedAt"))

    @property
    def exit_time(self) -> datetime | None:
        return parse_time(self.termination.get("finishedAt"))

    @property
    def exit_code(self) -> int | None:
        return self.termination.get("exitCode")

    @property
    def last_run_seconds(self) -> float:
        """The duration of its latest finished run, or 0 if that is unknown or never began."""
        start, end = parse_time(self.termination.get("startedAt")), self.exit_time
        # A container that fails to start has the Unix epoch as its start time.
        return (end - start).total_seconds() if start and end and start.timestamp() > 0 else 0.0

    def get_limit(self, resource: str) -> str | None:
        limit = self.spec.get("resources", {}).get("limits", {}).get(resource)
        return None if limit is None else str(limit)


def list_container_specs(pod_spec: KubernetesObject) -> list[KubernetesObject]:
    """Return the regular containers of `pod_spec`, followed by its init containers."""
    return [*pod_spec.get("containers", ()), *pod_spec.get("initContainers", ())]


def list_containers(pod: KubernetesObject) -> list[Container]:
    """Return the containers of `pod` in the order in which they start."""
    statuses = {status.get("name"): status for status in list_container_statuses(pod)}
    return [
        Container(
            spec.get("name", ""),
            spec,
            statuses.get(spec.get("name"), {}),
            is_init=field == "initContainers" and spec.get("restartPolicy") != "Always",
        )
        for field in ("initContainers", "containers")
        for spec in pod.get("spec", {}).get(field, ())
    ]


def get_last_termination(status: KubernetesObject) -> KubernetesObject:
    """Return the state with which the container of `status` last ended, or an empty one."""
    states = (status.get(key, {}).get("terminated") for key in ("state", "lastState"))
    return next(filter(None, states), {})


def get_termination_grace_seconds(pod_spec: KubernetesObject) -> int:
    """Return `terminationGracePeriodSeconds` of `pod_spec`, or Kubernetes' default."""
    return int(pod_spec.get("terminationGracePeriodSeconds", 30))
