"""Holds the exported series, and attributes them to the inventory."""

import math
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import polars as pl

from cclh.api.enums import MetricFamily
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.metrics import attribution
from cclh.importing.exported_data import SAMPLE_SCHEMA, ExportedData, Origin, Series
from cclh.importing.instances import Observation, resolve_origins
from cclh.importing.metrics import aggregation, families, labels, terms
from cclh.importing.metrics.terms import Role, Term
from cclh.snapshot.period import Period

# cAdvisor's series of one container and device differ only in the scrape job, or in the run.
_PART_LABELS = ("container", "device", "interface", "cpu", "operation", "scope", "state")
_CONTAINER_PREFIXES = ("container_", "kube_")
_POD_CGROUP_NAMES = ("", "POD")


class _UsedSeries(NamedTuple):
    series_index: int
    terms: list[Term]
    origin: Origin
    node: str | None  # set if the series is about a node instead of `origin`
    peer_labels: tuple[str, ...]


class SeriesSet:
    """The series of `data` that contribute to a metric, and their `samples`, without duplicates."""

    def __init__(self, data: ExportedData) -> None:
        self._series, self._summary = data.series, data.summary
        self._names = {series.name for series in data.series}
        self._used = _drop_incomplete_ratios(self._drop_pod_totals(list(self._classify_series())))
        used_indices = [entry.series_index for entry in self._used]
        self.samples = (
            pl.concat([pl.DataFrame(schema=SAMPLE_SCHEMA), *data.sample_frames])
            .filter(pl.col("value").is_finite(), pl.col("series").is_in(used_indices))
            .sort("series", "time", "value")
            .unique(["series", "time"], keep="last", maintain_order=True)
        )
        used_names = {data.series[index].name for index in used_indices}
        self._summary.add_names_note("Skipped metrics that are not used", self._names - used_names)

    def list_observations(self) -> list[Observation]:
        """Return the origin of each series that is not a node's, with its last sample's time."""
        last_times: dict[int, datetime] = dict(
            self.samples.group_by("series").agg(pl.col("time").max()).iter_rows()
        )
        return [
            Observation(entry.origin, last_time, self._series[entry.series_index].labels)
            for entry in self._used
            if entry.node is None and (last_time := last_times.get(entry.series_index))
        ]

    def build_table(self, inventory: Inventory, period: Period) -> pl.DataFrame:
        """Return the `metrics` table of the entities in `inventory` during `period`."""
        entities = resolve_origins({entry.origin for entry in self._used}, inventory)
        outputs: dict[tuple[str, str | None, str, str, bool], int] = {}
        parts: dict[object, int] = {}
        term_rows, counter_rows, unknown_names = [], [], set()
        for entry in self._used:
            series = self._series[entry.series_index]
            entity = inventory.nodes.get(entry.node) if entry.node else entities.get(entry.origin)
            if entity is None:
                continue
            peers = (
                attribution.resolve_peers(series.labels, entry.peer_labels, entity, inventory)
                if entry.peer_labels
                else [None]
            )
            part = parts.setdefault(_get_part_key(series, entry), len(parts))
            for term in entry.terms:
                bound = _parse_bound(series) if term.role is Role.BUCKET else None
                for peer in peers:
                    key = entity, peer, term.family.value, term.metric, term.is_complement
                    output = outputs.setdefault(key, len(outputs))
                    term_rows.append(
                        (entry.series_index, output, part, term.role, term.scale, bound)
                    )
            family = entry.terms[0].family
            # The diagnosis expects cumulative restart counts.
            if series.is_counter and family is not MetricFamily.LIFECYCLE:
                counter_rows.append((entry.series_index, series.name))
            if family is MetricFamily.OTHER and not families.infer_family(series.name, {}):
                unknown_names.add(series.name)
        self._summary.add_names_note(
            "Metrics of an unknown family count for little; name the file of a query after what it "
            "measures, such as cpu.json, memory.json, latency.json or errors.json",
            unknown_names,
        )
        samples = self.samples.filter(pl.col("time").is_between(period.start, period.end))
        counters = pl.DataFrame(
            counter_rows, {"series": pl.Int64, "name": pl.Categorical}, orient="row"
        )
        return aggregation.combine_series(
            aggregation.convert_counters(samples.cast({"time": pl.Int64}), counters),
            pl.DataFrame(term_rows, aggregation.TERM_SCHEMA, orient="row"),
            pl.DataFrame(list(outputs), aggregation.OUTPUT_SCHEMA, orient="row"),
        )

    def _classify_series(self) -> Iterator[_UsedSeries]:
        for index, series in enumerate(self._series):
            if source := terms.find_request_source(series):
                origin = labels.get_origin(series.labels, source.schemes)
                if request_terms := list(terms.list_request_terms(series, source, self._names)):
                    yield _UsedSeries(index, request_terms, origin, None, source.peer)
                continue
            node = labels.get_node_name(series)
            origin = Origin() if node else labels.get_origin(series.labels, ())
            is_system_cgroup = series.labels.get("id", "/") != "/" and not origin.pod
            if is_system_cgroup and series.name.startswith("container_"):
                continue
            if term := terms.find_other_term(series, is_node=bool(node)):
                peer_labels = ("peer",) if "peer" in series.labels else ()
                yield _UsedSeries(index, [term], origin, node or None, peer_labels)

    def _drop_pod_totals(self, entries: list[_UsedSeries]) -> list[_UsedSeries]:
        """Drop cAdvisor's series of a whole pod where its containers have their own."""

        def is_container(entry: _UsedSeries) -> bool:
            container = self._series[entry.series_index].labels.get("container", "")
            return container not in _POD_CGROUP_NAMES

        def get_key(entry: _UsedSeries) -> tuple[str, Origin]:
            return self._series[entry.series_index].name, entry.origin

        container_keys = set(map(get_key, filter(is_container, entries)))
        return [
            entry
            for entry in entries
            if is_container(entry) or get_key(entry) not in container_keys
        ]


def _drop_incomplete_ratios(entries: list[_UsedSeries]) -> list[_UsedSeries]:
    """Drop the terms of ratios that lack one side. An error ratio needs no failed request."""
    roles = {(term.metric, term.role) for entry in entries for term in entry.terms}

    def is_complete(term: Term) -> bool:
        if term.role is Role.DENOMINATOR and term.family is not MetricFamily.ERRORS:
            return (term.metric, Role.NUMERATOR) in roles
        return term.role is not Role.NUMERATOR or (term.metric, Role.DENOMINATOR) in roles

    return [
        entry._replace(terms=complete_terms)
        for entry in entries
        if (complete_terms := list(filter(is_complete, entry.terms)))
    ]


def _get_part_key(series: Series, entry: _UsedSeries) -> object:
    if entry.origin.pod and series.name.startswith(_CONTAINER_PREFIXES):
        return series.name, *map(series.labels.get, _PART_LABELS)
    return entry.series_index


def _parse_bound(series: Series) -> float:
    try:
        return float(series.labels.get("le", "inf"))
    except ValueError:
        return math.inf
