"""PodAffinityConflict: pod affinity, anti-affinity or topology spread rules out every node."""

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.reporting import format_edit_command
from cclh.diagnosis.checks.scheduling.objections import count_objections
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.snapshot.objects.schema import REQUIRED_TERMS_KEY
from cclh.snapshot.objects.selectors import format_selector, get_labels, matches_selector
from cclh.utils.kubernetes_objects import KubernetesObject

# The scheduler's phrase for each field of the pod's spec.
_PHRASE_BY_FIELD = {
    "podAntiAffinity": "match pod anti-affinity",
    "podAffinity": "match pod affinity",
    "topologySpreadConstraints": "topology spread",
}


def check_pod_affinity(pod: FailingPod) -> Finding | None:
    for field, phrase in _PHRASE_BY_FIELD.items():
        terms = _list_required_terms(pod, field)
        if count_objections(pod, phrase) if pod.scheduler_message else terms:
            rules = "; ".join(
                f"{format_selector(term.get('labelSelector', {}))} by {term.get('topologyKey')}"
                for term in terms
            )
            subject = f"its {field} ({rules})" if rules else f"its {field}"
            return _report_conflict(
                pod,
                f"no node satisfies {subject}",
                f"Relax {field} in {pod.workload.title}, or add a node that satisfies it.",
            )
    if count_objections(pod, "existing pods anti-affinity"):
        return _report_conflict(
            pod,
            "the podAntiAffinity of running pods excludes it from every node that would fit",
            f"Relax the podAntiAffinity that selects {pod.workload.title}, or add a node.",
        )
    return None


def depends_on_other_pods(pod: FailingPod) -> bool:
    """Return whether `pod` has a required affinity term that selects other pods than replicas."""
    return any(
        not matches_selector(term.get("labelSelector"), get_labels(pod.item))
        for field in ("podAntiAffinity", "podAffinity")
        for term in _list_required_terms(pod, field)
    )


def _list_required_terms(pod: FailingPod, field: str) -> list[KubernetesObject]:
    if field == "topologySpreadConstraints":
        constraints = pod.spec.get(field, ())
        return [
            entry for entry in constraints if entry.get("whenUnsatisfiable") != "ScheduleAnyway"
        ]
    return list(pod.spec.get("affinity", {}).get(field, {}).get(REQUIRED_TERMS_KEY, ()))


def _report_conflict(pod: FailingPod, explanation: str, next_step: str) -> Finding:
    return pod.create_finding(
        CauseReason.POD_AFFINITY_CONFLICT,
        message=pod.scheduler_message or explanation,
        explanation=explanation,
        next_step=next_step,
        command=format_edit_command(pod.workload),
        confidence=1.0 if pod.scheduler_message else 0.6,
    )
