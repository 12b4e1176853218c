"""Generates a synthetic snapshot of any size, with a CPU fault in one pod and noise elsewhere.

The simulator would take minutes at this size. Only volume and cardinality matter here: ids, names
and log lines are as long and as varied as real ones.
"""

import dataclasses
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from benchmarks.objects import make_node, make_workload
from cclh.snapshot import tables

START = datetime(2027, 1, 2, 3, tzinfo=UTC)
SECONDS, ONSET, STEP = 1800, 1500, 15
# The collector's default budget leaves about this much history for 20,000 series.
HISTORY_SECONDS, HISTORY_STEP = 7200, 600
CULPRIT = 9  # the index of the faulty pod

_FAMILIES = ("cpu", "memory", "disk", "network", "latency", "errors", "traffic", "other")
_WORDS = (
    "cache", "order", "payment", "stock", "session", "invoice", "account", "ledger", "basket",
    "voucher", "parcel", "route", "loaded", "saved", "checked", "queued", "skipped", "refreshed",
    "merged", "expired", "locked", "released", "sent", "priced",
)  # fmt: skip
_STATEMENTS = 12  # distinct log statements per workload


@dataclasses.dataclass(frozen=True)
class Shape:
    """The size and call graph shape of a synthetic snapshot."""

    pods: int
    replicas: int = 4
    pods_per_node: int = 30
    series_per_pod: int = 20
    spans_per_pod: int = 1000
    lines_per_pod: int = 1000
    spans_per_trace: int = 20
    fan_out: int = 3  # calls that each server makes; 1 gives chains
    operations: int = 8  # of each workload
    hub: bool = False  # whether all leaf calls go to one workload

    @property
    def workloads(self) -> int:
        return self.pods // self.replicas


def make_snapshot(shape: Shape) -> tables.Snapshot:
    rng = np.random.default_rng(0)
    pod_indices = np.arange(shape.pods)
    pods = pl.select(
        workload=pl.format("service-{}", pl.Series(pod_indices % shape.workloads)),
        node=pl.format("node-{}", pl.Series(rng.permutation(pod_indices) // shape.pods_per_node)),
    ).with_columns(name=pl.format("{}-7d9f8c6b5-{}", "workload", _make_hex_ids(rng, shape.pods, 6)))
    nodes = pods.select(name=pl.col("node").unique().sort(), kind=pl.lit("node"))
    metrics = _make_metrics(shape, pods["name"], rng)
    frames = {
        "instances": pl.concat([pods.with_columns(kind=pl.lit("pod")), nodes], how="diagonal"),
        "metrics": metrics.filter(pl.col("time") >= START),
        "history": metrics.filter(pl.col("time") < START),
        "spans": _make_spans(shape, pods["name"], rng),
        "logs": _make_logs(shape, pods["name"], rng),
    }
    onset, end = (START + timedelta(seconds=offset) for offset in (ONSET, SECONDS))
    objects = [make_node(name) for name in nodes["name"]]
    for number, replicas in enumerate(pods.partition_by("workload")):
        callee = f"service-{(number * 7 + 1) % shape.workloads}"
        objects += make_workload(f"service-{number}", callee, dict(replicas["name", "node"].rows()))
    return tables.build_snapshot(START, onset, end, frames, objects=objects)


def _make_metrics(shape: Shape, names: pl.Series, rng: np.random.Generator) -> pl.DataFrame:
    """Return the samples of the history and of the window, in one table."""
    seconds = np.append(np.arange(-HISTORY_SECONDS, 0, HISTORY_STEP), np.arange(0, SECONDS, STEP))
    samples, count = len(seconds), shape.pods * shape.series_per_pod
    series, sample = np.divmod(np.arange(count * samples), samples)
    pod, metric = np.divmod(series, shape.series_per_pod)
    families = [_FAMILIES[n % len(_FAMILIES)] for n in range(shape.series_per_pod)]
    value = rng.lognormal(0, 0.3, count)[series] * rng.lognormal(0, 0.05, len(series))
    value[(pod == CULPRIT) & (metric % len(_FAMILIES) == 0) & (seconds[sample] >= ONSET)] *= 20
    return pl.DataFrame(
        {
            "time": _make_timestamps(seconds[sample]),
            "entity": names[pod],
            "family": pl.Series(families)[metric],
            "metric": pl.Series(f"container_{f}_usage_{n}" for n, f in enumerate(families))[metric],
            "value": value,
        }
    )


def _make_spans(shape: Shape, names: pl.Series, rng: np.random.Generator) -> pl.DataFrame:
    """Return a spans table. A trace is a tree of server spans, each under a client span."""
    servers = shape.spans_per_trace // 2
    traces = shape.pods * shape.spans_per_pod // (2 * servers)
    parent_indices = np.maximum(np.arange(servers) - 1, 0) // shape.fan_out
    workload = np.tile(rng.integers(shape.workloads, size=(traces, 1)), servers)
    for server in range(1, servers):
        workload[:, server] = (workload[:, parent_indices[server]] * 7 + server) % shape.workloads
    if shape.hub:
        workload[:, parent_indices.max() + 1 :] = 0
    pod = workload + shape.workloads * rng.integers(shape.replicas, size=workload.shape)
    start_times = rng.uniform(0, SECONDS - 1, (traces, 1)) + np.arange(servers) * 1e-4
    durations = rng.lognormal(-6, 0.3, pod.shape) * np.where(
        (pod == CULPRIT) & (start_times >= ONSET), 30, 1
    )
    for server in range(servers - 1, 0, -1):
        durations[:, parent_indices[server]] += durations[:, server] + 0.001

    size, trace_offsets = pod.size, np.arange(traces)[:, None] * servers
    server_id, client_id = _make_hex_ids(rng, size, 16), _make_hex_ids(rng, size, 16)
    route = pl.Series(rng.integers(shape.operations, size=size))
    common_columns = pl.select(
        time=_make_timestamps(start_times.ravel()),
        trace_id=_make_hex_ids(rng, traces, 32)[np.arange(size) // servers],
        status=pl.lit("200"),
        error=pl.Series(rng.random(size) < 0.001),
    )
    server_spans = common_columns.with_columns(
        instance=names[pod.ravel()],
        span_id=server_id,
        parent_id=client_id,
        operation=pl.format("GET /api/v{}x{}/items", pl.Series(workload.ravel()), route),
        duration=durations.ravel(),
        kind=pl.lit("server"),
    )
    client_spans = common_columns.with_columns(
        instance=names[pod[:, parent_indices].ravel()],
        span_id=client_id,
        parent_id=server_id[(trace_offsets + parent_indices).ravel()].scatter(
            trace_offsets.ravel(), None
        ),
        operation=pl.lit("GET"),
        duration=durations.ravel() + 0.001,
        kind=pl.lit("client"),
    )
    return pl.concat([server_spans, client_spans]).sort("time")


def _make_logs(shape: Shape, names: pl.Series, rng: np.random.Generator) -> pl.DataFrame:
    size = shape.pods * shape.lines_per_pod
    pod, times = (
        np.arange(size) // shape.lines_per_pod,
        _make_timestamps(rng.uniform(0, SECONDS, size)),
    )
    messages = pl.Series(
        " ".join(rng.choice(_WORDS, 6)) for _ in range(shape.workloads * _STATEMENTS)
    )
    statement = rng.integers(_STATEMENTS, size=size)
    line = pl.format(
        '{{"time":"{}","level":"{}","caller":"handler.go:{}",'
        '"msg":"{}","trace_id":"{}","took":"{}ms"}}',
        times.dt.to_string("%FT%T%.3fZ"),
        pl.Series(["info", "error"])[(rng.random(size) < 0.01).astype(int)],
        pl.Series(40 + 9 * statement),
        messages[pod % shape.workloads * _STATEMENTS + statement],
        _make_hex_ids(rng, size, 32),
        pl.Series(rng.integers(500, size=size)),
    )
    return pl.select(time=times, instance=names[pod], line=line).sort("time")


def _make_timestamps(seconds: np.ndarray) -> pl.Series:
    return pl.Series(((START.timestamp() + seconds) * 1e6).astype(np.int64)).cast(tables.TIME)


def _make_hex_ids(rng: np.random.Generator, count: int, digits: int) -> pl.Series:
    hex_ids = np.frombuffer(rng.bytes(count * digits // 2).hex().encode(), f"S{digits}")
    return pl.Series(hex_ids).cast(pl.String)
