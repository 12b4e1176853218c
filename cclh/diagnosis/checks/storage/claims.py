"""Finds the PersistentVolumeClaims of a pod."""

from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.utils.kubernetes_objects import KubernetesObject


def list_claim_names(pod: FailingPod) -> list[str]:
    """Return the names of the claims that `pod` mounts, including generic ephemeral volumes."""
    return [
        volume.get("persistentVolumeClaim", {}).get("claimName")
        or f"{pod.name}-{volume.get('name')}"
        for volume in pod.spec.get("volumes", ())
        if "persistentVolumeClaim" in volume or "ephemeral" in volume
    ]


def list_unbound_claims(pod: FailingPod) -> list[KubernetesObject]:
    claims = (
        pod.index.get_object("PersistentVolumeClaim", pod.workload.namespace, name)
        for name in list_claim_names(pod)
    )
    return [claim for claim in claims if claim and claim.get("status", {}).get("phase") != "Bound"]
