"""A pod waits for a claim that does not exist: QuotaExceeded if a quota may have rejected it."""

import re

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.admission.quotas import find_exceeded_quota, list_quota_limits
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.times import GRACE_SECONDS
from cclh.diagnosis.checks.storage.claims import list_claim_names

_CLAIM_ERROR = re.compile(r'persistentvolumeclaim "([^"]+)" (?:not found|is being deleted)')
_CLAIM_DEMAND = {"persistentvolumeclaims": 1.0, "count/persistentvolumeclaims": 1.0}


def check_missing_claim(pod: FailingPod) -> Finding | None:
    name = _find_missing_claim(pod) if pod.age >= GRACE_SECONDS else None
    if not name:
        return None
    explanation = f"PersistentVolumeClaim {name} does not exist"
    message = pod.scheduler_message or explanation
    if limit := _find_storage_quota(pod):
        quota, detail = limit
        return pod.create_finding(
            CauseReason.QUOTA_EXCEEDED,
            message=message,
            explanation=f"{explanation}, probably because of ResourceQuota {quota} ({detail})",
            next_step=f"Create the claim within ResourceQuota {quota}, or raise the quota first.",
            command=pod.format_command("describe", "resourcequota", quota),
            cause_object=pod.create_reference("ResourceQuota", quota),
            confidence=0.7,
        )
    return pod.create_finding(
        CauseReason.NO_MATCHING_VOLUME,
        message=message,
        explanation=explanation,
        next_step=f"Create the claim, or correct claimName in {pod.workload.title}.",
        command=pod.format_command("get", "persistentvolumeclaims"),
        cause_object=pod.create_reference("PersistentVolumeClaim", name),
    )


def _find_missing_claim(pod: FailingPod) -> str | None:
    namespace = pod.workload.namespace
    if match := _CLAIM_ERROR.search(pod.scheduler_message):
        claim = pod.index.get_object("PersistentVolumeClaim", namespace, match[1])
        if not claim or claim["metadata"].get("deletionTimestamp"):
            return match[1]
    names = list_claim_names(pod)
    return next(
        (name for name in names if pod.index.is_missing("PersistentVolumeClaim", namespace, name)),
        None,
    )


def _find_storage_quota(pod: FailingPod) -> tuple[str, str] | None:
    """Return a quota on storage, and its values. The size of a rejected claim is not on record."""
    namespace = pod.workload.namespace
    size_limits = (
        (name, f"{resource}: {used} of {limit} used")
        for name, resource, used, limit in list_quota_limits(pod.index, namespace)
        if resource.endswith("requests.storage")
    )
    return find_exceeded_quota(pod.index, namespace, _CLAIM_DEMAND) or next(size_limits, None)
