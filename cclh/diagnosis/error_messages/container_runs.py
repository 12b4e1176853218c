"""Reads from a pod's status whether its containers crash, and when they started to work."""

from datetime import datetime, timedelta

from cclh.snapshot.objects.containers import Container, list_containers
from cclh.snapshot.objects.index import Workload, is_pod_ready
from cclh.utils.kubernetes_objects import (
    KubernetesObject,
    get_condition,
    parse_time,
)

# 128 + SIGKILL and 128 + SIGTERM: the process was stopped, so its log does not say why.
SIGKILL_EXIT_CODE, SIGTERM_EXIT_CODE = 137, 143
# A guess: how long a process retries its connections while its dependencies start.
_STARTUP_DURATION = timedelta(seconds=30)
# Derived: the kubelet's longest back-off.
MAX_BACK_OFF_SECONDS = 300
# A run that outlasts the previous one by this much has got past its failure. A guess.
RECOVERY_MARGIN_SECONDS = 60
# The same after repeated exits, while the container is not ready. Derived: the kubelet resets its
# back-off after a run of this length.
_UNREADY_MARGIN_SECONDS = 600


def has_unrecovered_exit(container: Container, now: datetime) -> bool:
    """Return whether `container` has exited, with any exit code, and has not recovered since."""
    if container.waiting_reason == "CrashLoopBackOff":
        return True
    is_node_restart = container.termination.get("reason") in ("Unknown", "ContainerStatusUnknown")
    if not container.termination or is_node_restart:
        return False
    if not container.start_time:
        return not container.is_running
    run_seconds = (now - container.start_time).total_seconds()
    if container.is_ready:
        # Without a readiness probe, a container in a crash loop is ready whenever it runs.
        limit = min(container.last_run_seconds, MAX_BACK_OFF_SECONDS)
        return container.restart_count > 1 and run_seconds < limit + RECOVERY_MARGIN_SECONDS
    margin = _UNREADY_MARGIN_SECONDS if container.restart_count > 1 else RECOVERY_MARGIN_SECONDS
    return run_seconds < container.last_run_seconds + margin


def list_crashing_containers(
    workload: Workload, end: datetime
) -> list[tuple[KubernetesObject, str]]:
    """Return the pod and name of each container that exited with an error and has not recovered."""
    pods = workload.active_pods
    if workload.is_batch and workload.pods:
        pods = [max(workload.pods, key=lambda pod: pod["metadata"].get("creationTimestamp", ""))]
    return [
        (pod, container.name)
        for pod in pods
        for container in list_containers(pod)
        if container.exit_code not in (None, 0, SIGKILL_EXIT_CODE, SIGTERM_EXIT_CODE)
        and has_unrecovered_exit(container, end)
    ]


def get_startup_deadline(pod: KubernetesObject) -> datetime | None:
    """Return when the newest running container of `pod` should have finished starting."""
    starts = filter(None, (container.start_time for container in list_containers(pod)))
    return max((start + _STARTUP_DURATION for start in starts), default=None)


def get_startup_end(pod: KubernetesObject) -> datetime | None:
    """Return the time until which errors of `pod` count as retries at its start.

    Returns None if `pod` is not ready, because its errors may be the reason.
    """
    if not is_pod_ready(pod):
        return None
    ready_time = parse_time(get_condition(pod, "Ready").get("lastTransitionTime"))
    return max(filter(None, (ready_time, get_startup_deadline(pod))), default=None)
