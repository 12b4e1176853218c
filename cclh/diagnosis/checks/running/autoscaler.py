"""AutoscalerAtLimit: a HorizontalPodAutoscaler needs more replicas than its maximum."""

from collections.abc import Iterator

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding, format_kubectl_command
from cclh.diagnosis.checks.running.harm import describe_harm
from cclh.diagnosis.checks.state.times import find_transition_time, get_age
from cclh.snapshot.objects.index import get_key
from cclh.utils.kubernetes_objects import KubernetesObject, get_condition
from cclh.utils.quantities import parse_quantity

# Derived: new pods enter the autoscaler's metrics after 30 s of readiness and a 30 s window.
_SETTLING_SECONDS = 60
# A guess: the ratio of a metric to its target that counts as harm without other evidence.
_OVERLOAD_RATIO = 2.0
_VALUE_FIELDS = ("averageUtilization", "averageValue", "value")


def check_autoscalers(context: CheckContext) -> Iterator[Finding]:
    index, snapshot = context.index, context.snapshot
    for autoscaler in index.list_objects("HorizontalPodAutoscaler"):
        (namespace, name), spec = get_key(autoscaler), autoscaler.get("spec", {})
        condition = get_condition(autoscaler, "ScalingLimited")
        if (condition.get("status"), condition.get("reason")) != ("True", "TooManyReplicas"):
            continue
        workload = index.get_scale_target(autoscaler)
        since = find_transition_time(autoscaler, "ScalingLimited")
        if not workload or get_age(since, snapshot.end) < _SETTLING_SECONDS:
            continue
        ratio, load = max(_list_loads(autoscaler), default=(0.0, ""))
        is_new = since is not None and since >= snapshot.start
        harm = describe_harm(context, workload, since or snapshot.start)
        is_overloaded = is_new and ratio >= _OVERLOAD_RATIO and not workload.unready_pods
        limit = f"HorizontalPodAutoscaler {name} is at its maximum of {spec.get('maxReplicas')}"
        yield create_finding(
            index,
            workload,
            CauseReason.AUTOSCALER_AT_LIMIT,
            message=condition.get("message", limit),
            explanation=", and ".join(filter(None, (limit, harm or load))),
            next_step=f"Raise maxReplicas of HorizontalPodAutoscaler {name}, or reduce the load.",
            command=format_kubectl_command(namespace, "describe", "hpa", name),
            cause_object=index.create_reference("HorizontalPodAutoscaler", namespace, name),
            since=since,
            impact=Impact.DEGRADED if harm or is_overloaded else Impact.NONE,
            confidence=0.9 if harm else 0.6,
        )


def _list_loads(autoscaler: KubernetesObject) -> Iterator[tuple[float, str]]:
    """Yield the ratio of each metric to its target, with a clause. Both lists have one order."""
    targets = autoscaler.get("spec", {}).get("metrics", ())
    observations = autoscaler.get("status", {}).get("currentMetrics", ())
    for metric, observation in zip(targets, observations, strict=False):
        for source in metric.keys() & observation.keys() - {"type"}:
            target, current = (
                metric[source].get("target", {}),
                observation[source].get("current", {}),
            )
            name = metric[source].get("name") or metric[source].get("metric", {}).get("name")
            for field in _VALUE_FIELDS:
                if field in current and (limit := parse_quantity(target.get(field))):
                    unit = "%" if field == "averageUtilization" else ""
                    yield (
                        parse_quantity(current[field]) / limit,
                        f"{name} is {current[field]}{unit} for a target of {target[field]}{unit}",
                    )
