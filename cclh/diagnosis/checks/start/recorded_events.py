"""Finds pods that cannot start in a snapshot that has the `events` table and no objects.

It rebuilds from each pod's latest events what the pod checks read.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

import polars as pl

from cclh.api.findings import Finding, Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.state.times import get_age
from cclh.utils.kubernetes_objects import KubernetesObject

_FAILURE_REASONS = {"Failed", "FailedMount", "FailedAttachVolume", "FailedScheduling"}
# Without status, only a failure that has repeated for this long is known to last. A guess.
_MIN_DURATION_SECONDS = 60
# Derived: the kubelet retries a mount every 122 s at most.
_MAX_AGE_SECONDS = 150

type _Row = tuple[datetime, str, str | None]  # time, reason, message


@dataclass(frozen=True)
class RecordedEventCheck:
    """A check that runs `check_pods` on the rebuilt pods."""

    check_pods: Callable[[CheckContext], Iterable[Finding]]

    def __call__(self, context: CheckContext) -> Iterator[Finding]:
        snapshot = context.snapshot
        if snapshot.objects or _FAILURE_REASONS.isdisjoint(snapshot.events["reason"].to_list()):
            return
        failures = snapshot.events.filter(pl.col("reason").is_in(_FAILURE_REASONS))
        rows_by_pod: dict[str, list[_Row]] = defaultdict(list)
        columns = failures.sort("time").select("entity", "time", "reason", "message")
        for entity, time, reason, message in columns.iter_rows():
            rows_by_pod[entity].append((time, reason, message))
        owners = dict(snapshot.instances.select("name", "workload").iter_rows())
        objects = tuple(
            item
            for name, rows in rows_by_pod.items()
            if name in owners
            and get_age(rows[0][0], rows[-1][0]) >= _MIN_DURATION_SECONDS
            and get_age(rows[-1][0], snapshot.end) <= _MAX_AGE_SECONDS
            for item in _build_objects(name, owners[name], rows)
        )
        rebuilt = replace(context, snapshot=replace(snapshot, objects=objects))
        for finding in self.check_pods(rebuilt):
            # Neither the other replicas nor the fields that a command needs are on record.
            cause = finding.cause.model_copy(update={"command": None})
            yield replace(finding, cause=cause, impact=Impact.STALLED, unavailable_fraction=0.0)


def _build_objects(name: str, workload: str | None, rows: list[_Row]) -> list[KubernetesObject]:
    since, latest_reason = rows[0][0].isoformat(), rows[-1][1]
    pod: KubernetesObject = {
        "kind": "Pod",
        "metadata": {"name": name, "creationTimestamp": since},
        "spec": {"containers": [{"name": ""}]},
    }
    if workload:
        pod["metadata"]["ownerReferences"] = [{"kind": "workload", "name": workload}]
    if latest_reason != "FailedScheduling":
        pod["spec"]["nodeName"] = "(unknown)"
    if latest_reason == "Failed":
        is_pull = any("pull" in (message or "").lower() for _, _, message in rows)
        waiting = {"reason": "ErrImagePull" if is_pull else "CreateContainerConfigError"}
        pod["status"] = {"containerStatuses": [{"name": "", "state": {"waiting": waiting}}]}
    events = [
        {
            "kind": "Event",
            "metadata": {"name": f"{name}.{position}"},
            "involvedObject": {"kind": "Pod", "name": name},
            "reason": reason,
            "message": message or "",
            "firstTimestamp": since,
            "lastTimestamp": time.isoformat(),
        }
        for position, (time, reason, message) in enumerate(rows)
    ]
    return [pod, *events]
