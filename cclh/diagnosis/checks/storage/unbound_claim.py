"""NoMatchingVolume: no volume fits a pod's claim, or none that the pod's nodes can reach."""

import re
from itertools import islice

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.scheduling.objections import is_unschedulable
from cclh.diagnosis.checks.state.events import find_event, read_events
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.times import GRACE_SECONDS, STORAGE_GRACE_SECONDS
from cclh.diagnosis.checks.storage.claims import list_claim_names, list_unbound_claims
from cclh.diagnosis.checks.storage.volume_matching import get_class_name, list_mismatches
from cclh.utils.kubernetes_objects import KubernetesObject

_BINDING_OBJECTION = re.compile(
    r"unbound immediate|persistent volumes to bind|enough free storage|VolumeBinding"
)
_LOCATION_OBJECTION = re.compile(
    r"volume node affinity|PersistentVolume's node affinity|volume zone|non-existent pv"
    r"|ReadWriteOncePod"
)
# A guess. It bounds the search for the closest volume, which only improves the explanation.
_MAX_COMPARED_VOLUMES = 20


def check_unbound_claim(pod: FailingPod) -> Finding | None:
    message = pod.scheduler_message
    if pod.age < GRACE_SECONDS:
        return None
    # With WaitForFirstConsumer, a claim is also unbound if the pod fits no node for other reasons.
    if not message or _BINDING_OBJECTION.search(message):
        for claim in list_unbound_claims(pod):
            if finding := _check_claim(pod, claim):
                return finding
    names = list_claim_names(pod)
    if not names or (list_unbound_claims(pod) and not _LOCATION_OBJECTION.search(message)):
        return None
    if _LOCATION_OBJECTION.search(message) and "Insufficient" not in message:
        problem = "is bound to a volume that no eligible node can use"
    elif _BINDING_OBJECTION.search(message) and pod.age >= STORAGE_GRACE_SECONDS:
        problem = "is not bound"  # the claims were not read
    else:
        return None
    if not is_unschedulable(pod):
        return None
    next_step = "Compare the claim and its volume with the nodes on which the pod may run."
    return _report_claim(pod, names[0], problem, message, next_step)


def _check_claim(pod: FailingPod, claim: KubernetesObject) -> Finding | None:
    name, class_name = claim["metadata"]["name"], get_class_name(claim)
    event = find_event(
        read_events(pod.index, claim), "ProvisioningFailed", "FailedBinding", "VolumeMismatch"
    )
    storage_class = pod.index.get_object("StorageClass", "", class_name) or {}
    provisioner = storage_class.get("provisioner", "kubernetes.io/no-provisioner")
    is_static = provisioner == "kubernetes.io/no-provisioner" or claim.get("spec", {}).get(
        "volumeName"
    )
    mismatch = _describe_closest_volume(pod, claim) if is_static else None
    is_rejected = "persistent volumes to bind" in pod.scheduler_message
    if not (mismatch or event or is_rejected) and pod.age < STORAGE_GRACE_SECONDS:
        return None
    if is_static:
        problem = f"has no matching volume: {mismatch}" if mismatch else "has no matching volume"
        next_step = f"Provide a PersistentVolume that fits claim {name}, or recreate the claim."
    else:
        problem = f"gets no volume from provisioner {provisioner}"
        next_step = f"Check the claim's Events, and the logs of provisioner {provisioner}."
    is_informative = event and not (is_static and event.reason == "ProvisioningFailed")
    message = event.message if event and is_informative else pod.scheduler_message
    return _report_claim(pod, name, problem, message, next_step)


def _describe_closest_volume(pod: FailingPod, claim: KubernetesObject) -> str | None:
    """Say why the most similar volume does not fit. Returns None if one fits or none exists."""
    named = pod.index.get_object(
        "PersistentVolume", "", claim.get("spec", {}).get("volumeName", "")
    )
    volumes = pod.context.volumes_by_class.get(get_class_name(claim)) or pod.index.list_objects(
        "PersistentVolume"
    )
    candidates = [
        (list_mismatches(claim, volume), volume["metadata"]["name"])
        for volume in ([named] if named else islice(volumes, _MAX_COMPARED_VOLUMES))
    ]
    mismatches, name = min(candidates, key=lambda entry: len(entry[0]), default=([], ""))
    return f"PersistentVolume {name} {' and '.join(mismatches)}" if mismatches else None


def _report_claim(
    pod: FailingPod, name: str, problem: str, message: str, next_step: str
) -> Finding:
    explanation = f"claim {name} {problem}"
    return pod.create_finding(
        CauseReason.NO_MATCHING_VOLUME,
        message=message or explanation,
        explanation=explanation,
        next_step=next_step,
        command=pod.format_command("describe", "persistentvolumeclaim", name),
        cause_object=pod.create_reference("PersistentVolumeClaim", name),
    )
