"""Collects log lines from the kubelets through the pod log API, for clusters without Loki.

A kubelet retains only a container's current log file and that of its previous run. It retains no
logs of a deleted pod.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from cclh.clients import http_session
from cclh.clients.kubernetes.paths import build_resource_path
from cclh.collectors.core.request import Period
from cclh.collectors.core.result import CollectionResult, run_tasks_concurrently
from cclh.collectors.inventory.name_index import Inventory
from cclh.collectors.logs import normalization
from cclh.errors import NoDataError
from cclh.snapshot.inventory import cluster_state
from cclh.utils.kubernetes_objects import (
    KubernetesObject,
    get_condition,
    get_controller,
    get_creation_time,
    list_container_statuses,
    parse_time,
)

# All constants here are guesses. This one converts limits.logLines to a byte limit. It is an
# overestimate, since the line limit itself is enforced on the fetched lines.
ESTIMATED_BYTES_PER_LINE = 400
MIN_BYTES_PER_LOG = 16 * 1024
MAX_BYTES_PER_LOG = 16 * 2**20
SLICE_COUNT = 8
# A container that logs at all is assumed to write its first line within this time.
FIRST_LINE_DELAY = timedelta(seconds=30)
# The kubelet of an unreachable node never responds, so its timeout is short. One second is added
# per MiB requested.
KUBELET_TIMEOUT_SECONDS = 5
# Enough for the timestamp of a log's first line.
_FIRST_LINE_BYTES = 100
# The lines that are read from the end of a failed run, even if they precede the window.
TAIL_LINE_COUNT = 100
_MAX_TAIL_BYTES = 2**18


@dataclass(frozen=True)
class _ContainerLog:
    """The log of one run of a container. `path` is the pod's log endpoint."""

    instance: str
    path: str
    container: str
    is_previous: bool
    started_at: datetime | None
    has_failed: bool = False  # its last lines may state the cause
    is_in_period: bool = True


def collect_pod_logs(
    api: http_session.HttpSession,
    state: cluster_state.ClusterState,
    inventory: Inventory,
    period: Period,
    max_lines: int,
) -> CollectionResult:
    """Return the log lines of `inventory` in `period`, sampled to at most `max_lines`."""
    collection_warnings: list[str] = []
    logs = list(_list_container_logs(state, inventory, period, collection_warnings))
    if not logs:
        raise NoDataError(
            "the kubelets have no container logs for the window; Loki would retain them"
        )
    max_bytes = max(
        MIN_BYTES_PER_LOG, min(MAX_BYTES_PER_LOG, max_lines * ESTIMATED_BYTES_PER_LINE // len(logs))
    )

    def read_log(log: _ContainerLog) -> pl.DataFrame:
        if not log.is_in_period:
            return _read_last_lines(api, log, period)
        lines, is_complete = read_period(log)
        if not log.has_failed or (is_complete and lines.height >= TAIL_LINE_COUNT):
            return lines
        last_lines = _read_last_lines(api, log, period).join(lines, on=["ns", "line"], how="anti")
        return pl.concat([lines, last_lines])

    def read_period(log: _ContainerLog) -> tuple[pl.DataFrame, bool]:
        """Return the lines of `log` in `period`, and whether they are complete."""
        lines, truncated_at = _read_lines(api, log, period, max_bytes)
        if _is_rotated(api, log, lines, period):
            collection_warnings.append(f"the kubelet may have rotated away lines of {log.instance}")
        if truncated_at is None:
            return lines, True
        # `limitBytes` can only truncate the end of a log, so sample the remainder in evenly spaced
        # slices.
        collection_warnings.append(normalization.SAMPLING_WARNING)
        time_slices = Period(truncated_at, None, period.end).split_evenly(SLICE_COUNT)
        slice_frames = (
            _read_lines(api, log, time_slice, max_bytes // SLICE_COUNT)[0]
            for time_slice in time_slices
        )
        return pl.concat([lines, *slice_frames]).unique(maintain_order=True), False

    results = run_tasks_concurrently(read_log, logs, collection_warnings)
    table = normalization.build_log_table(
        (lines for _, lines in results), max_lines, collection_warnings
    )
    namespaces = inventory.request.namespaces
    kubectl_flags = f"--all-containers --timestamps --since-time={_format_timestamp(period.start)}"
    queries: list[tuple[str | None, str]] = [
        (None, f"kubectl logs --namespace {namespace} POD {kubectl_flags}")
        for namespace in namespaces
    ]
    return CollectionResult(table, "The pod log API", collection_warnings, queries)


def _list_container_logs(
    state: cluster_state.ClusterState,
    inventory: Inventory,
    period: Period,
    collection_warnings: list[str],
) -> Iterator[_ContainerLog]:
    """Yield the container logs that overlap `period`, and add warnings for unavailable ones."""
    pods_by_namespace = {namespace.name: namespace.pods for namespace in state.namespaces}
    unreachable_nodes = {
        node["metadata"]["name"]
        for node in state.nodes
        if get_condition(node, "Ready").get("status") == "Unknown"
    }
    unreadable_pods = [
        name
        for name, pod in inventory.pods.items()
        if pod.is_deleted or pod.node in unreachable_nodes
    ]
    if unreadable_pods:
        collection_warnings.append(
            f"no logs of pods that are deleted or on an unreachable node, "
            f"such as {min(unreadable_pods)}"
        )
    for name in sorted(inventory.pods.keys() - unreadable_pods):
        pod = inventory.pods[name]
        path = build_resource_path("v1", "pods", pod.namespace, pod.name, "log")
        pod_object = pods_by_namespace[pod.namespace][pod.name]
        if (get_controller(pod_object) or "?")[0] == "StatefulSet" and period.is_in_range(
            get_creation_time(pod_object)
        ):
            collection_warnings.append(f"no logs of an earlier pod named {name}")
        for status in list_container_statuses(pod_object):
            yield from _list_runs(name, path, status, period)
            started_at = parse_time(
                status.get("lastState", {}).get("terminated", {}).get("startedAt")
            )
            if status.get("restartCount", 0) > 1 and started_at and started_at > period.start:
                collection_warnings.append(f"only the last runs of {name} still have their logs")


def _list_runs(
    instance: str, path: str, status: KubernetesObject, period: Period
) -> Iterator[_ContainerLog]:
    """Yield the runs in a container's `status` that overlap `period`, or explain its failure."""
    current_state, last_state = status.get("state", {}), status.get("lastState", {})
    is_down = status.get("ready") is False
    # While a container is waiting, the kubelet serves its last run as the current log.
    for state, is_previous in (
        (current_state, False),
        (last_state, "waiting" not in current_state),
    ):
        is_running = "running" in state
        is_in_period = is_running or _has_ended_after(state, period.start)
        has_failed = is_down if is_running else bool(state.get("terminated", {}).get("exitCode"))
        if is_in_period or (has_failed and is_down):
            started_at = _get_start_time(state)
            yield _ContainerLog(
                instance, path, status["name"], is_previous, started_at, has_failed, is_in_period
            )


def _get_start_time(state: KubernetesObject) -> datetime | None:
    return parse_time((state.get("running") or state["terminated"]).get("startedAt"))


def _has_ended_after(state: KubernetesObject, time: datetime) -> bool:
    finished_at = parse_time(state.get("terminated", {}).get("finishedAt"))
    return finished_at is not None and finished_at >= time


def _is_rotated(
    api: http_session.HttpSession, log: _ContainerLog, lines: pl.DataFrame, period: Period
) -> bool:
    """Return whether the log file starts after `period` does, and long after its container."""
    if log.started_at is None:
        return False
    expected_start = max(period.start, log.started_at + FIRST_LINE_DELAY)
    if lines.height and lines["ns"][0] / 1e9 <= (expected_start + FIRST_LINE_DELAY).timestamp():
        return False
    first_line_time = _parse_lines(
        _fetch_log_text(
            api, log, _FIRST_LINE_BYTES, sinceTime=_format_timestamp(log.started_at)
        ).split("\n")[:1]
    )["time"][0]
    return first_line_time is not None and first_line_time > expected_start


def _read_lines(
    api: http_session.HttpSession, log: _ContainerLog, period: Period, max_bytes: int
) -> tuple[pl.DataFrame, datetime | None]:
    """Return the lines in `period`, and the last time read if `max_bytes` truncated them."""
    text = _fetch_log_text(api, log, max_bytes, sinceTime=_format_timestamp(period.start))
    is_truncated = len(text.encode()) >= max_bytes
    lines = _parse_lines(text.split("\n")[: -1 if is_truncated else None])
    last_time = lines.select(pl.col("time").max()).item() or period.start
    table = _build_raw_frame(lines.filter(pl.col("time").is_between(period.start, period.end)), log)
    return table, last_time if is_truncated and last_time < period.end else None


def _read_last_lines(
    api: http_session.HttpSession, log: _ContainerLog, period: Period
) -> pl.DataFrame:
    """Return the last lines of `log`, except those after `period`."""
    text = _fetch_log_text(api, log, _MAX_TAIL_BYTES, tailLines=TAIL_LINE_COUNT)
    lines = _parse_lines(text.split("\n"))
    return _build_raw_frame(lines.filter(pl.col("time") <= period.end), log)


def _build_raw_frame(lines: pl.DataFrame, log: _ContainerLog) -> pl.DataFrame:
    return lines.select(
        ns=pl.col("time").cast(pl.Int64),
        instance=pl.lit(log.instance),
        stream=pl.lit(log.container),
        line="line",
    )


def _fetch_log_text(
    api: http_session.HttpSession, log: _ContainerLog, max_bytes: int, **position: str | int
) -> str:
    """Return up to `max_bytes` of `log` from `position`, with a timestamp on each line."""
    params = {
        "container": log.container,
        "previous": str(log.is_previous).lower(),
        "timestamps": "true",
        "limitBytes": max_bytes,
        **position,
    }
    content = api.fetch_bytes(log.path, params, timeout=KUBELET_TIMEOUT_SECONDS + max_bytes / 2**20)
    text = content.decode(errors="replace")
    # The kubelet sends HTTP 200 before it opens the log file. With `timestamps=true`, a body that
    # does not start with a timestamp is an error message.
    if text and not text[0].isdigit():
        raise NoDataError(
            str(api.make_error(f"has no log of {log.instance}: {api.sanitize_text(text)}"))
        )
    return text


def _parse_lines(texts: list[str]) -> pl.DataFrame:
    """Split each of `texts` into the columns `time` (null if invalid) and `line`."""
    parts = pl.Series(texts, dtype=pl.String).str.splitn(" ", 2).struct.unnest()
    time = pl.col("field_0").str.to_datetime(
        "%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="ns", time_zone="UTC", strict=False
    )
    return parts.select(time=time, line=pl.col("field_1").fill_null(""))


def _format_timestamp(time: datetime) -> str:
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")
