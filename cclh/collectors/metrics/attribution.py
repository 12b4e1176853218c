"""Attributes metric series to the inventory's entities, and their calls to peers."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

import polars as pl

from cclh.api.enums import MetricFamily, TableName
from cclh.collectors.core import settings
from cclh.collectors.core.prometheus_matrix import Labels
from cclh.collectors.inventory.name_index import Inventory, parse_host
from cclh.collectors.metrics.catalog import CUSTOM_SCHEME, Exporter, LabelScheme
from cclh.collectors.metrics.prefixed_names import resolve_prefixed_service
from cclh.snapshot import tables


def attribute_series(
    labels: list[Labels],
    points: pl.DataFrame,
    exporter: Exporter,
    scheme: LabelScheme,
    query: settings.CustomQuery,
    inventory: Inventory,
    ambiguous_entities: set[str],
) -> pl.DataFrame:
    """Convert the result of `query` (`labels` and `points`) into rows of the `metrics` table.

    Series of entities outside `inventory` are dropped. So are series without a namespace whose
    service name also exists in another namespace; their entities are added to `ambiguous_entities`.
    """
    rows = resolve_series(labels, exporter, scheme, query, inventory, ambiguous_entities)
    schema = {"series": pl.Int64, "entity": pl.String, "peer": pl.String}
    attributions = pl.LazyFrame(rows, schema, orient="row")
    table = attributions.join(points.lazy(), on="series", maintain_order="left_right")
    # Several series may have the same entity and peer.
    if len({row[1:] for row in rows}) < len(rows):
        value = (
            pl.col("value").sum()
            if query.family == MetricFamily.TRAFFIC
            else pl.col("value").mean()
        )
        table = table.group_by("entity", "peer", "time").agg(value).sort("entity", "peer", "time")
    table = table.with_columns(
        family=pl.lit(query.family.value),
        metric=pl.lit(query.name),
        container=pl.lit(None, tables.TEXT),
    )
    return table.select(*tables.LAYOUTS[TableName.METRICS].schema).collect(engine="in-memory")


def resolve_series(
    labels: list[Labels],
    exporter: Exporter,
    scheme: LabelScheme,
    query: settings.CustomQuery,
    inventory: Inventory,
    ambiguous_entities: set[str],
) -> list[tuple[int, str, str | None]]:
    """Return the index, entity and peer of the series that `attribute_series` keeps, by entity."""
    rows = []
    for index, series in enumerate(labels):
        if not (entity := _resolve_entity(series, scheme, query, inventory)):
            continue
        lacks_namespace = scheme.service and not (scheme.namespace or scheme.has_namespace_prefix)
        if lacks_namespace and inventory.has_name_collision(series[scheme.service], entity):
            ambiguous_entities.add(entity)
            continue
        has_peer = exporter.peer and (scheme is not CUSTOM_SCHEME or "peer" in series)
        peers = resolve_peers(series, exporter.peer, entity, inventory) if has_peer else [None]
        rows += [(index, entity, peer) for peer in peers]
    return sorted(rows, key=lambda row: (row[1], row[2] or ""))


def _resolve_entity(
    series: Labels, scheme: LabelScheme, query: settings.CustomQuery, inventory: Inventory
) -> str | None:
    """Return the node, pod or workload that the labels `series` identify, if any."""
    if scheme.node:
        name = series.get(scheme.node, "")
        return inventory.nodes.get(name) or inventory.nodes.get(parse_host(name))
    namespace = series.get(scheme.namespace)
    if scheme.pod in series:
        pod = inventory.resolve_pod(namespace, series[scheme.pod])
        # The network metrics of a hostNetwork pod cover the whole node.
        is_node_traffic = (
            pod and inventory.pods[pod].host_network and query.family == MetricFamily.NETWORK
        )
        return None if is_node_traffic else pod
    if scheme.has_namespace_prefix:
        return resolve_prefixed_service(series.get(scheme.service, ""), inventory)
    return inventory.resolve_service_owner(namespace, series.get(scheme.service, ""))


def resolve_peers(
    series: Labels, peer_labels: Sequence[str], entity: str, inventory: Inventory
) -> Sequence[str | None]:
    """Return the callees of the first address in `series` that resolves, or else ANY_PEER."""
    for address in _list_addresses(series, peer_labels):
        if callees := inventory.resolve_callees(inventory.get_namespace(entity), address):
            return callees
        if external := inventory.get_external_name(address):
            return [external]
    return [tables.ANY_PEER]


def _list_addresses(series: Labels, peer_labels: Sequence[str]) -> Iterator[str]:
    """Yield the value of each of `peer_labels`. An entry `a.b` joins the labels `a` and `b`."""
    for peer_label in peer_labels:
        parts = [series.get(label, "") for label in peer_label.split(".")]
        if all(part not in ("", "unknown") for part in parts):
            yield ".".join(parts)


def fill_containers(table: pl.DataFrame, inventory: Inventory) -> pl.DataFrame:
    """Set `container` in the rows of pods that have one. Other pods' series cover several."""
    containers = {
        name: pod.containers[0] for name, pod in inventory.pods.items() if len(pod.containers) == 1
    }
    container = pl.col("entity").replace_strict(containers, default=None, return_dtype=tables.TEXT)
    return table.with_columns(container=container) if containers else table


def drop_stale_samples(table: pl.DataFrame, inventory: Inventory, step: int) -> pl.DataFrame:
    """Drop the rows that are more than `step` seconds later than their pod's `last_seen`.

    A query's lookback window keeps returning the last samples of a deleted pod for some time.
    """
    end_times = {
        name: pod.last_seen + timedelta(seconds=step)
        for name, pod in inventory.pods.items()
        if pod.last_seen
    }
    if not end_times:
        return table
    end_time = pl.col("entity").replace_strict(end_times, default=None, return_dtype=tables.TIME)
    # The lookup by name is slow, so it is limited to the rows after the earliest end.
    is_stale = table["time"] > min(end_times.values())
    late_rows = is_stale.arg_true()
    is_stale.scatter(late_rows, table[late_rows].select(pl.col("time") > end_time).to_series())
    return table.remove(is_stale)
