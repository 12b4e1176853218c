"""Time arithmetic for objects in which any timestamp may be absent."""

import math
from collections.abc import Iterable
from datetime import datetime

from cclh.snapshot.objects.decoding import MIN_TIME
from cclh.utils.kubernetes_objects import KubernetesObject, get_condition, parse_time

# How long a controller may take to resolve a conflict before it counts as a fault. Derived: twice
# the 10 s at which the cluster autoscaler scans and the scheduler's back-off ends.
GRACE_SECONDS = 20
# The same for operations of a storage backend, such as provisioning or detaching. A guess.
STORAGE_GRACE_SECONDS = 120
# A single kill or eviction from which a workload has recovered matters for this long. A guess.
RECENT_SECONDS = 300


def get_age(time: datetime | None, now: datetime) -> float:
    """Return the seconds from `time` to `now`. An unknown time is infinitely old."""
    return (now - time).total_seconds() if time else math.inf


def get_earliest(times: Iterable[datetime | None]) -> datetime | None:
    return min(filter(None, times), default=None)


def find_creation_time(item: KubernetesObject) -> datetime | None:
    """Return when `item` was created. A stored object has `MIN_TIME` if that is unknown."""
    time = parse_time(item["metadata"].get("creationTimestamp"))
    return time if time and time > MIN_TIME else None


def get_creation_timestamp(item: KubernetesObject) -> str:
    """Return a key that sorts objects by age. The API server writes all times in UTC."""
    return str(item["metadata"].get("creationTimestamp", ""))


def find_transition_time(item: KubernetesObject, condition_type: str) -> datetime | None:
    return parse_time(get_condition(item, condition_type).get("lastTransitionTime"))


def is_shutting_down(pod: KubernetesObject, now: datetime) -> bool:
    """Return whether `pod` is being deleted and has not overrun its grace period."""
    deadline = parse_time(pod["metadata"].get("deletionTimestamp"))
    return get_age(deadline, now) < GRACE_SECONDS
