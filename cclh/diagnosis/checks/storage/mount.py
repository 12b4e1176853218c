"""VolumeMountFailed: a volume cannot be attached to the node or mounted in the pod."""

import re

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.times import GRACE_SECONDS, STORAGE_GRACE_SECONDS, get_age

_REASONS = ("FailedMount", "FailedAttachVolume", "FailedMapVolume")
# These occur in healthy starts, while a volume moves between nodes or a cache or driver starts.
_TRANSIENT_ERROR = re.compile(
    r"Multi-Attach|timed out waiting|deadline exceeded|not registered|registered CSI drivers"
)
_SUMMARY_PREFIX = "Unable to attach or mount volumes"
_VOLUME_NAME = re.compile(r'for volume "([^"]+)"')


def check_mount(pod: FailingPod) -> Finding | None:
    failures = [event for event in pod.setup_failures if event.reason in _REASONS]
    if not failures:
        return None
    event = min(failures, key=lambda event: event.message.startswith(_SUMMARY_PREFIX))
    is_transient = event.reason == "FailedAttachVolume" or _TRANSIENT_ERROR.search(event.message)
    if get_age(event.first_time, pod.now) < (
        STORAGE_GRACE_SECONDS if is_transient else GRACE_SECONDS
    ):
        return None
    match = _VOLUME_NAME.search(event.message)
    subject = f"volume {match[1]}" if match else "a volume"
    node = pod.spec["nodeName"]
    if "Multi-Attach" in event.message:
        explanation = f"{subject} is still attached to another node than {node}"
        next_step = "Stop the pod that uses the volume. A Deployment needs the Recreate strategy."
    else:
        explanation = f"{subject} cannot be mounted on node {node}"
        next_step = f"Check the volume's source in {pod.workload.title}, and its driver on {node}."
    is_persistent = match and pod.index.get_object("PersistentVolume", "", match[1])
    return pod.create_finding(
        CauseReason.VOLUME_MOUNT_FAILED,
        message=event.message,
        explanation=explanation,
        next_step=next_step,
        cause_object=pod.index.create_reference("PersistentVolume", "", match[1])
        if match and is_persistent
        else None,
    )
