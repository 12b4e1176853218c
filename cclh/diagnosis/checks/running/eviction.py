"""Evicted: the kubelet evicts a workload's pods, from a node that is healthy now."""

from collections import defaultdict
from collections.abc import Iterator

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.reporting import create_finding, format_edit_command, get_outage_impact
from cclh.diagnosis.checks.state.evictions import Eviction
from cclh.diagnosis.checks.state.times import RECENT_SECONDS, get_age
from cclh.snapshot.objects.index import Workload


def check_evictions(context: CheckContext) -> Iterator[Finding]:
    by_workload: dict[Workload, list[Eviction]] = defaultdict(list)
    for eviction in context.evictions:
        if not (eviction.is_caused_by_node and eviction.node in context.nodes.failed_conditions):
            by_workload[eviction.workload].append(eviction)
    for workload, evictions in by_workload.items():
        latest = evictions[-1]
        impact = Impact.NONE
        if len(evictions) > 1 or get_age(latest.time, context.snapshot.end) < RECENT_SECONDS:
            impact = (
                get_outage_impact(workload) if workload.unavailable_fraction else Impact.DEGRADED
            )
        if latest.is_caused_by_node:
            explanation = f"its pod was evicted because node {latest.node} ran low on a resource"
            next_step = f"Set the requests of {workload.title} to what it uses."
        else:
            explanation = "its pod was evicted for exceeding its limit on local storage"
            next_step = (
                f"Raise limits.ephemeral-storage or the emptyDir's sizeLimit in {workload.title}, "
                "or write less to local storage."
            )
        yield create_finding(
            context.index,
            workload,
            CauseReason.EVICTED,
            message=latest.message,
            explanation=explanation,
            next_step=next_step,
            command=format_edit_command(workload),
            pods={id(eviction.pod): eviction.pod for eviction in evictions}.values(),
            since=evictions[0].time,
            impact=impact,
        )
