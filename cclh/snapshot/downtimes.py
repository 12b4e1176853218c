"""Periods of unavailability, from object status in the Kubernetes API.

Unlike Events, object status does not expire.
"""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Downtime:
    """A time range in which a workload had a pod that was not ready, or a node was not ready."""

    entity: str  # a workload, a pod without a workload, or a node
    start: datetime | None  # None if the API does not record it, as in a long crash loop
    end: datetime | None = None  # None if ongoing
    is_absent: bool = False  # the workload has no pod at all, which may be intended
