"""AdmissionDenied: a webhook, a policy, Pod Security or a LimitRange rejects a workload's pods."""

import re
from collections.abc import Iterator

from cclh.api.causes import CauseReason, ObjectReference
from cclh.api.findings import Finding
from cclh.diagnosis.checks.admission.rejections import Rejection
from cclh.diagnosis.checks.admission.service_account import SERVICE_ACCOUNT_ERROR
from cclh.diagnosis.checks.reporting import format_edit_command, format_kubectl_command
from cclh.snapshot.objects.containers import list_container_specs
from cclh.snapshot.objects.index import get_key
from cclh.utils.quantities import parse_quantity

_LIMIT_RANGE_ERROR = re.compile(r"(?:usage|ratio) per (?:Container|Pod|PersistentVolumeClaim) is")
_DENIAL = re.compile(r"forbidden|denied|is invalid|webhook")
_WEBHOOK_FAILURE = re.compile(r'failed calling webhook "([^"]+)"')
_WEBHOOK_RESOURCES = "validatingwebhookconfigurations,mutatingwebhookconfigurations"
# A pattern of the API server's error, the explanation, and the next step.
_DENIERS = (
    (
        _WEBHOOK_FAILURE,
        "admission webhook {name} does not respond, so its pods are rejected",
        "Restore the server of webhook {name}, or remove the webhook's configuration.",
    ),
    (
        re.compile(r'admission webhook "([^"]+)" denied'),
        "admission webhook {name} rejects its pods",
        "Change {workload} to satisfy webhook {name}, or exempt it from the policy.",
    ),
    (
        re.compile(r'violates PodSecurity "([^"]+)"'),
        "its pods violate the Pod Security level {name}",
        "Correct the fields of {workload} that the message lists, or lower the namespace's level.",
    ),
    (
        re.compile(r"ValidatingAdmissionPolicy '([^']+)'"),
        "ValidatingAdmissionPolicy {name} rejects its pods",
        "Change {workload} to satisfy the policy, or exempt it in the policy's binding.",
    ),
)


def check_denial(rejection: Rejection) -> Finding | None:
    message, title = rejection.message, rejection.workload.title
    limit_range, violation = None, None
    if not message or _LIMIT_RANGE_ERROR.search(message):
        limit_range, violation = next(_list_violations(rejection), (None, None))
    if not violation and (not _DENIAL.search(message) or SERVICE_ACCOUNT_ERROR.search(message)):
        return None
    detail = violation or message.partition("is forbidden: ")[2] or message
    explanation = f"the API server rejects its pods: {detail.rstrip('.')}"
    next_step = f"Correct the pod template of {title} as the message says."
    if limit_range:
        explanation = f"LimitRange {limit_range.name} rejects its pods: {violation}"
        next_step = f"Bring the resources of {title} within LimitRange {limit_range.name}."
    for pattern, explanation_template, step_template in _DENIERS:
        if match := pattern.search(message):
            explanation = explanation_template.format(name=match[1])
            next_step = step_template.format(name=match[1], workload=title)
            break
    return rejection.create_finding(
        CauseReason.ADMISSION_DENIED,
        message=message or detail,
        explanation=explanation,
        next_step=next_step,
        command=format_kubectl_command("", "get", _WEBHOOK_RESOURCES)
        if _WEBHOOK_FAILURE.search(message)
        else format_edit_command(rejection.workload),
        cause_object=limit_range,
        confidence=1.0 if message else 0.8,
    )


def _list_violations(rejection: Rejection) -> Iterator[tuple[ObjectReference, str]]:
    """Yield each LimitRange whose bounds for containers the template exceeds, with the values."""
    index, workload = rejection.index, rejection.workload
    bounds = [
        (get_key(limit_range)[1], bound, resource, quantity)
        for limit_range in index.list_objects("LimitRange")
        if get_key(limit_range)[0] == workload.namespace
        for entry in limit_range.get("spec", {}).get("limits", ())
        if entry.get("type") == "Container"
        for bound in ("min", "max")
        for resource, quantity in entry.get(bound, {}).items()
    ]
    for name, bound, resource, quantity in bounds:
        sign = 1 if bound == "max" else -1
        for container in list_container_specs(workload.template["spec"]):
            for field in ("limits", "requests"):
                value = container.get("resources", {}).get(field, {}).get(resource)
                if value and sign * (parse_quantity(value) - parse_quantity(quantity)) > 0:
                    yield (
                        index.create_reference("LimitRange", workload.namespace, name),
                        f"{field}.{resource} is {value}, and the {bound}imum is {quantity}",
                    )
