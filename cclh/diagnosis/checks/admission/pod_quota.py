"""QuotaExceeded: a ResourceQuota rejects a workload's pods, or the claims of a StatefulSet."""

import re

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.admission.quotas import find_exceeded_quota
from cclh.diagnosis.checks.admission.rejections import Rejection
from cclh.diagnosis.checks.reporting import format_kubectl_command
from cclh.diagnosis.checks.state.resources import sum_resources

_QUOTA_ERROR = re.compile(r"(?:exceeded|failed) quota: ([\w.-]+)[,:] (.*)")


def check_pod_quota(rejection: Rejection) -> Finding | None:
    workload, message = rejection.workload, rejection.message
    if match := _QUOTA_ERROR.search(message):
        name, detail = match.groups()
    elif not message and (excess := _find_excess(rejection)):
        name, detail = excess
        message = f"ResourceQuota {name}: {detail}"
    else:
        return None
    return rejection.create_finding(
        CauseReason.QUOTA_EXCEEDED,
        message=message,
        explanation=f"ResourceQuota {name} rejects its pods ({detail})",
        next_step=f"Raise ResourceQuota {name}, or change the resources of {workload.title}.",
        command=format_kubectl_command(workload.namespace, "describe", "resourcequota", name),
        cause_object=rejection.index.create_reference("ResourceQuota", workload.namespace, name),
        confidence=1.0 if match else 0.8,
    )


def _find_excess(rejection: Rejection) -> tuple[str, str] | None:
    spec = rejection.workload.template["spec"]
    demand = {"pods": 1.0, "count/pods": 1.0} | sum_resources(spec)
    for field in ("requests", "limits"):
        demand |= {f"{field}.{name}": value for name, value in sum_resources(spec, field).items()}
    return find_exceeded_quota(rejection.index, rejection.workload.namespace, demand)
