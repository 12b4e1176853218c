"""MissingServiceAccount: the pod template names a ServiceAccount that does not exist."""

import re

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.admission.rejections import Rejection
from cclh.diagnosis.checks.reporting import format_kubectl_command

SERVICE_ACCOUNT_ERROR = re.compile(r'serviceaccount "([^"]+)" not found')


def check_service_account(rejection: Rejection) -> Finding | None:
    index, workload = rejection.index, rejection.workload
    match = SERVICE_ACCOUNT_ERROR.search(rejection.message)
    name = match[1] if match else workload.template["spec"].get("serviceAccountName", "default")
    if match:
        # Manifests that are applied together often create the ServiceAccount a moment too late.
        is_missing = not index.get_object("ServiceAccount", workload.namespace, name)
    else:
        is_missing = not rejection.message and index.is_missing(
            "ServiceAccount", workload.namespace, name
        )
    if not is_missing:
        return None
    explanation = f"ServiceAccount {name} does not exist"
    return rejection.create_finding(
        CauseReason.MISSING_SERVICE_ACCOUNT,
        message=rejection.message or explanation,
        explanation=explanation,
        next_step=f"Create the ServiceAccount, or correct serviceAccountName in {workload.title}.",
        command=format_kubectl_command(workload.namespace, "create", "serviceaccount", name),
        cause_object=index.create_reference("ServiceAccount", workload.namespace, name),
    )
