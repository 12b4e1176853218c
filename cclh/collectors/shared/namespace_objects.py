"""The objects, inventory and events of one polled namespace, which last until a pod changes."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

from cclh.api.enums import TableName
from cclh.collectors.core import prometheus_api
from cclh.collectors.core.request import CollectionRequest, Period
from cclh.collectors.core.settings import Limits
from cclh.collectors.inventory import name_collisions, pod_history, readiness, size_limits
from cclh.collectors.inventory.name_index import Inventory, build_inventory
from cclh.collectors.objects import selection
from cclh.collectors.objects.listing import ClusterListing
from cclh.collectors.shared.object_reader import get_pod_version
from cclh.snapshot import tables
from cclh.snapshot.downtimes import Downtime
from cclh.snapshot.inventory.events import collect_events
from cclh.snapshot.inventory.pod_history import PodHistory
from cclh.utils.kubernetes_objects import KubernetesObject

# Extends the inventory's period into the future, because a list is newer than the poll that
# requested it and is reused by later polls. A guess.
_INVENTORY_LOOKAHEAD = timedelta(seconds=30)


@dataclass(eq=False)
class NamespaceObjects:
    """The result of the last list for `request`. `error` is set while that result is unusable."""

    request: CollectionRequest
    error: Exception | None = None
    pod_versions: set[str] | None = None  # None requests a new list
    changed_at: datetime | None = None  # when a list last had other pod versions
    inventory: Inventory | None = None
    objects: list[KubernetesObject] = field(default_factory=list)
    listed_kinds: dict[str, tuple[str, ...]] = field(default_factory=dict)
    source: tables.Source = field(default_factory=lambda: ClusterListing([]).describe_source())
    events: pl.DataFrame = field(default_factory=lambda: tables.make_empty_table(TableName.EVENTS))
    downtimes: list[Downtime] = field(default_factory=list)
    _listed_versions: set[str] | None = None
    _listed_at: datetime | None = None

    def needs_history(self, window: Period) -> bool:
        """Return whether the deleted pods of `window` cannot be derived from `inventory`."""
        return not (self.inventory and self._listed_at and self._listed_at > window.start)

    def update_objects(
        self,
        state: ClusterListing,
        past_pods: PodHistory | None,
        window: Period,
        now: datetime,
        limits: Limits,
        create_client: Callable[[], prometheus_api.PrometheusClient],
    ) -> None:
        """Replace the objects with `state`. Raises InputError for too few or too many pods."""
        (namespace,) = state.namespaces
        self.pod_versions = {
            get_pod_version(pod)
            for name, pod in namespace.pods.items()
            if namespace.selected_names is None or name in namespace.selected_names
        }
        if self._listed_versions not in (None, self.pod_versions):
            self.changed_at = window.end
        self._listed_versions = self.pod_versions
        if past_pods is None:
            assert self.inventory
            past_pods = _derive_pod_history(self.inventory, window)
        pod_history.check_single_cluster(past_pods)
        period = Period(window.start, None, now + _INVENTORY_LOOKAHEAD)
        inventory = build_inventory(self.request, period, state, past_pods)
        objects = selection.select_objects(state, period)
        size_limits.check_inventory_size(inventory, objects, window, limits)
        inventory.has_name_collision = name_collisions.NameCollisionChecker(
            create_client, self.request, window
        ).has_collision
        state.trimmer.mask_messages(objects)
        self.objects, self.listed_kinds = objects, selection.list_collected_kinds(state)
        self.events = collect_events(state, inventory, period)
        current_downtimes = list(readiness.list_downtimes(state, inventory))
        self.downtimes = _merge_downtimes(self.downtimes, current_downtimes, window)
        self.inventory, self.source = inventory, state.describe_source()
        self.error, self._listed_at = None, now


def _merge_downtimes(
    previous: list[Downtime], current: list[Downtime], window: Period
) -> list[Downtime]:
    """Merge the `previous` and `current` downtimes, and drop those that ended before `window`.

    The API no longer shows a downtime after it ends, or after its pod is replaced by another
    unready pod.
    """
    ongoing = {downtime for downtime in current if downtime.end is None}
    unavailable = {downtime.entity for downtime in ongoing}
    # An entity's first downtime lasts until all its pods are ready.
    first_by_entity = {
        downtime.entity: downtime for downtime in reversed(previous) if downtime.end is None
    }
    ongoing |= {downtime for entity, downtime in first_by_entity.items() if entity in unavailable}
    updated = (
        downtime
        if downtime.end or downtime in ongoing
        else dataclasses.replace(downtime, end=window.end)
        for downtime in previous
    )
    oldest_first = sorted(
        current, key=lambda downtime: downtime.start.timestamp() if downtime.start else 0
    )
    merged = dict.fromkeys([*updated, *oldest_first])
    return [downtime for downtime in merged if downtime.end is None or downtime.end >= window.start]


def _derive_pod_history(inventory: Inventory, window: Period) -> PodHistory:
    """Derive the pod history of `window` from the previous `inventory`, without a query."""
    return PodHistory(
        [
            (
                {"namespace": pod.namespace, "pod": pod.name, "node": pod.node or ""},
                last_sample_time,
            )
            for pod in inventory.pods.values()
            if (last_sample_time := pod.last_seen if pod.is_deleted else window.end)
            and last_sample_time >= window.start
        ]
    )
