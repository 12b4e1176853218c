"""StorageClassNotFound: an unbound claim names a StorageClass that does not exist."""

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.reporting import format_kubectl_command
from cclh.diagnosis.checks.state.events import find_event, read_events
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.times import GRACE_SECONDS
from cclh.diagnosis.checks.storage.claims import list_unbound_claims
from cclh.diagnosis.checks.storage.volume_matching import get_class_name


def check_storage_class(pod: FailingPod) -> Finding | None:
    index = pod.index
    for claim in list_unbound_claims(pod) if pod.age >= GRACE_SECONDS else ():
        name = get_class_name(claim)
        if not name or index.get_object("StorageClass", "", name):
            continue
        event = find_event(read_events(index, claim), "ProvisioningFailed")
        message = event.message if event and f'"{name}" not found' in event.message else None
        # Static volumes bind by the name of their class, which needs no StorageClass object.
        if name in pod.context.volumes_by_class:
            continue
        if message or index.is_missing("StorageClass", "", name):
            claim_name = claim["metadata"]["name"]
            explanation = f"claim {claim_name} names StorageClass {name}, which does not exist"
            return pod.create_finding(
                CauseReason.STORAGE_CLASS_NOT_FOUND,
                message=message or explanation,
                explanation=explanation,
                next_step=f"Create the StorageClass, or recreate claim {claim_name} with the "
                "storageClassName of an existing one.",
                command=format_kubectl_command("", "get", "storageclasses"),
                cause_object=pod.create_reference("PersistentVolumeClaim", claim_name),
            )
    return None
