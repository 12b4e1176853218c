"""Builds the snapshot's span table: resolves each raw span's instance, callee and topic."""

from collections.abc import Mapping
from datetime import timedelta

import polars as pl

from cclh.api.enums import TableName
from cclh.collectors.core.request import Period
from cclh.collectors.inventory import name_collisions
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.traces.span_parser import OUTGOING_KINDS
from cclh.snapshot import tables

_ORIGIN_COLUMNS = ("namespace", "pod", "host", "ip", "service")
_ADDRESS_COLUMNS = ("peer_host", "peer_name", "peer_ip", "peer_system")
# A guess that covers clock skew and the spans of a trace that crosses an end of the window.
_LOOKUP_MARGIN = timedelta(minutes=1)


def widen_for_lookup(period: Period) -> Period:
    """Return `period` with a margin, as the time range of a trace lookup by ID."""
    return Period(period.start - _LOOKUP_MARGIN, None, period.end + _LOOKUP_MARGIN)


def attribute_spans(raw_spans: pl.DataFrame, inventory: Inventory) -> pl.DataFrame:
    """Return the spans that belong to `inventory`, with an added `instance` column.

    The instance is the span's pod, or its workload if the pod cannot be identified.
    """
    origins = raw_spans.select(_ORIGIN_COLUMNS).unique().rows()
    pods = {origin: _resolve_pod(inventory, *origin[:4]) for origin in origins}
    # If some spans of a service identify pods of the inventory, its spans with an unknown host or
    # IP address come from another namespace.
    services_with_pods = {origin[4] for origin, pod in pods.items() if pod}
    rows = [
        (*origin, instance)
        for origin, pod in pods.items()
        if (
            instance := pod or _resolve_workload(inventory, origin, origin[4] in services_with_pods)
        )
    ]
    schema = dict.fromkeys([*_ORIGIN_COLUMNS, "instance"], pl.String)
    return raw_spans.join(pl.DataFrame(rows, schema, orient="row"), on=_ORIGIN_COLUMNS)


def _resolve_pod(inventory: Inventory, namespace: str, pod: str, host: str, ip: str) -> str | None:
    """Return the inventory's name for the pod that the attributes identify, or None."""
    if pod:
        return inventory.resolve_pod(namespace, pod)
    match host.split("."):
        case [host_namespace, name, _] if (
            host_namespace in inventory.request.namespaces
        ):  # service.instance.id
            pod_by_name = inventory.resolve_pod(host_namespace, name)
        case [name, _, host_namespace, "svc", *_]:
            pod_by_name = inventory.resolve_pod(host_namespace, name)
        case _:
            pod_by_name = inventory.resolve_pod(namespace, host)
    instance = pod_by_name or inventory.pod_by_ip.get(ip)
    return instance if instance and namespace in ("", inventory.pods[instance].namespace) else None


def _resolve_workload(
    inventory: Inventory, origin: tuple[str, ...], has_identified_pods: bool
) -> str | None:
    """Return the workload for the service name in `origin`, or its pod if it has only one.

    Returns None if the service is unknown, or `origin` indicates a pod outside `inventory`.
    `has_identified_pods` is whether other spans of the service were attributed to pods.
    """
    namespace, pod, host, ip, service = origin
    owner = inventory.resolve_service_owner(namespace, service) if service else None
    if owner is None:
        return None
    host = "" if host in inventory.nodes else host  # some SDKs report the node as the host
    has_pod_name = pod or f".{owner.rpartition('/')[2]}-" in f".{host}"
    if has_pod_name or (not namespace and has_identified_pods and (host or ip)):
        return None
    members = inventory.pods_by_owner[owner]
    return members[0] if len(members) == 1 else owner


def _drop_name_collisions(
    spans: pl.DataFrame, inventory: Inventory, collection_warnings: list[str]
) -> pl.DataFrame:
    """Drop the spans that were matched by name only, if another namespace uses that name too."""
    keys = [*_ORIGIN_COLUMNS, "instance"]
    ambiguous_origins = {}
    for origin in spans.filter(namespace="").select(keys).unique().rows():
        _, pod, host, ip, service, instance = origin
        if inventory.pod_by_ip.get(ip) == instance:
            continue
        if _resolve_pod(inventory, "", pod, host, "") is None:
            name, matched_entity = service, inventory.owner_by_pod.get(instance, instance)
        elif pod or "." not in host:  # a qualified host name includes its namespace
            name, matched_entity = pod or host, instance
        else:
            continue
        if inventory.has_name_collision(name, matched_entity):
            ambiguous_origins[origin] = inventory.owner_by_pod.get(instance, instance)
    if ambiguous_origins:
        collection_warnings.append(
            name_collisions.format_collision_warning(set(ambiguous_origins.values()))
        )
    dropped = pl.DataFrame(list(ambiguous_origins), dict.fromkeys(keys, pl.String), orient="row")
    return spans.join(dropped, on=keys, how="anti")


def build_span_table(
    raw_spans: pl.DataFrame,
    inventory: Inventory,
    period: Period,
    max_spans: int,
    collection_warnings: list[str],
) -> pl.DataFrame:
    """Return the snapshot's span table for the `raw_spans` of `inventory` in `period`.

    Whole traces are dropped to stay within `max_spans`. Sampling and name collisions are reported
    in `collection_warnings`.
    """
    spans = (
        _drop_name_collisions(attribute_spans(raw_spans, inventory), inventory, collection_warnings)
        .cast({"time": tables.TIME})
        .filter(pl.col("time").is_between(period.start, period.end))
        # The key includes `kind`, since Zipkin gives a call's client and server span one ID.
        .unique(["trace_id", "span_id", "kind"])
        .pipe(_unify_topics)
    )
    if spans.height > max_spans:
        collection_warnings.append(
            f"sampled down to {max_spans} of {spans.height} spans (limits.spans)"
        )
        # Order by a hash of the trace ID, which is independent of time and pod.
        spans = spans.sort(pl.col("trace_id").hash(0), "trace_id", "time")
        spans = spans.head(max_spans).remove(pl.col("trace_id") == spans["trace_id"][max_spans])
    spans = _add_peers(spans, inventory)
    return spans.sort("time", "trace_id", "span_id").select(*tables.LAYOUTS[TableName.SPANS].schema)


def _add_peers(spans: pl.DataFrame, inventory: Inventory) -> pl.DataFrame:
    """Add the `peer` column: the workload of the child server span, or else of the address."""
    spans = spans.with_columns(owner=pl.col("instance").replace(inventory.owner_by_pod))
    server_owners = (
        spans.filter(kind="server")
        .group_by("trace_id", span_id="parent_id")
        .agg(served_by=pl.col("owner").min())
    )
    owners_by_service = spans.group_by("service").agg(pl.col("owner").unique())
    aliases = {
        service: owners[0] for service, owners in owners_by_service.rows() if len(owners) == 1
    }
    keys = ["owner", *_ADDRESS_COLUMNS]
    calls = spans.filter(pl.col("kind").is_in(OUTGOING_KINDS)).select(keys).unique().rows()
    rows = [(*call, _resolve_callee(inventory, call[0], call[1:], aliases)) for call in calls]
    peers_by_address = pl.DataFrame(rows, dict.fromkeys([*keys, "peer"], pl.String), orient="row")
    return (
        spans.join(peers_by_address, on=keys, how="left")
        .join(server_owners, on=["trace_id", "span_id"], how="left")
        .with_columns(
            peer=pl.when(kind="client").then(pl.coalesce("served_by", "peer")).otherwise("peer")
        )
    )


def _resolve_callee(
    inventory: Inventory, caller: str, addresses: tuple[str, ...], aliases: Mapping[str, str]
) -> str | None:
    """Return the workload or external service that `addresses` refer to, or None.

    `addresses` has the values of `_ADDRESS_COLUMNS`. `aliases` maps service names to workloads.
    """
    namespace = inventory.get_namespace(caller)
    host, name, ip, system = addresses
    # For a qualified host name, ignore the peer name: `db.other` is not this namespace's `db`.
    for address in filter(
        None, (host, ip) if "." in host and not host[0].isdigit() else (host, name, ip)
    ):
        if callees := inventory.resolve_callees(namespace, address):
            return callees[0]
        if address in aliases:
            return aliases[address]
    return next(filter(None, map(inventory.get_external_name, (host, name, ip, system))), None)


def _unify_topics(spans: pl.DataFrame) -> pl.DataFrame:
    """Replace a consumer's queue or subscription name, or missing topic, by its producer's topic.

    Sampling separates most consumer spans from their producer spans, so the topic of a linked pair
    is applied to all consumer spans of the same queue.
    """
    producers = spans.filter(pl.col("topic").is_not_null(), kind="producer").select(
        source="span_id", producer_topic="topic"
    )
    if producers.is_empty():
        return spans
    is_unmatched_consumer = (pl.col("kind") == "consumer") & ~pl.col("topic").is_in(
        producers["producer_topic"].unique().to_list()
    ).fill_null(False)
    queue = pl.coalesce("topic", pl.concat_str("service", "operation", separator=" "))
    producer_topic = pl.col("producer_topic")
    return (
        spans.with_columns(
            source=pl.when(is_unmatched_consumer).then(pl.coalesce("link_id", "parent_id")),
            queue=pl.when(is_unmatched_consumer).then(queue),
        )
        .join(producers.sort(pl.all()).unique("source", keep="first"), on="source", how="left")
        .with_columns(
            topic=pl.coalesce(
                producer_topic, producer_topic.drop_nulls().mode().min().over("queue"), "topic"
            )
        )
    )
