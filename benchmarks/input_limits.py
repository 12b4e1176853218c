"""Measures the time and memory needed to reject input that exceeds each documented limit."""

import gzip
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import requests

from benchmarks.harness import Row, time_call
from cclh.clients import http_session
from cclh.collectors import snapshot_collector
from cclh.collectors.core import settings
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.traces import otlp_receiver
from cclh.errors import CclhError
from cclh.snapshot import limits, serialization, tables
from lab.proxy import FaultyProxy
from tests.support import servers

TARGET_SECONDS, TARGET_MIB = 1, 256


def measure_rows() -> Iterator[Row]:
    costs = {}
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, expected_error, attempt in _generate_attempts(directory, stack):
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak RSS
            before = _read_memory_mib("VmRSS")
            message, elapsed_seconds = time_call(_get_rejection_message, attempt)
            assert expected_error in message, f"{name}: {message}"
            costs[name] = elapsed_seconds, _read_memory_mib("VmHWM") - before
    slowest, largest = (max(costs, key=lambda name: costs[name][index]) for index in (0, 1))
    elapsed_seconds, memory = costs[slowest][0], costs[largest][1]
    yield Row(
        f"Rejecting input past a limit, the worst of {len(costs)} kinds",
        f"{TARGET_SECONDS} s, {TARGET_MIB} MiB",
        f"{elapsed_seconds:.2f} s ({slowest}), {memory:.0f} MiB ({largest})",
        met=elapsed_seconds <= TARGET_SECONDS and memory <= TARGET_MIB,
    )


def _generate_attempts(
    directory: Path, stack: ExitStack
) -> Iterator[tuple[str, str, Callable[[], object]]]:
    """Yield (limit name, expected error substring, function that exceeds the limit)."""
    now = datetime.now(UTC)
    endless = stack.enter_context(FaultyProxy(""))
    endless.fault = "endless"
    config = settings.CollectorSettings(prometheus={"url": endless.url})
    long_request = CollectionRequest("shop", now - timedelta(days=9), now)
    yield "window", "6 hours", lambda: snapshot_collector.collect_snapshot(long_request, config)
    yield (
        "reply",
        "128 MiB",
        lambda: http_session.HttpSession("", endless.url, config.limits.timeouts).fetch_bytes("/"),
    )

    row = {"cells": ["cart-7d9f8c6b5d-x2x4z", "1/1", "Running", "0", "9d", "10.0.0.1", "node1"]}
    table = json.dumps({"rows": [row] * (config.limits.pods + 1)})
    api = stack.enter_context(servers.run_server(servers.ScriptedServer(lambda call: table)))
    login = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": api.url}}],
    }
    os.environ["KUBECONFIG"] = str(_write_file(directory / "kubeconfig", json.dumps(login)))
    yield (
        "pods",
        "limits.pods",
        lambda: snapshot_collector.collect_snapshot(CollectionRequest("shop"), config),
    )

    pods = {"instances": pl.DataFrame({"name": ["a"], "kind": ["pod"]})}
    serialization.write_snapshot(
        tables.build_snapshot(now - timedelta(hours=1), None, now, pods), directory / "long"
    )
    line = {"time": now, "instance": "a", "line": "b"}
    logs = {name: pl.repeat(value, limits.MAX_ROWS + 1) for name, value in line.items()}
    pl.LazyFrame().select(**logs).sink_parquet(directory / "long" / "logs.parquet")
    yield (
        "rows",
        "rows, which is the limit",
        lambda: serialization.read_snapshot(directory / "long"),
    )

    otlp = otlp_receiver.OtlpReceiver(lambda: "t", http_port=0, grpc_port=0, host="127.0.0.1")
    otlp.start_servers()
    stack.callback(otlp.stop_servers)

    def make_export_call(body: bytes, encoding: str = "identity") -> Callable[[], str]:
        url = f"http://127.0.0.1:{otlp.http_port}/v1/traces"
        headers = {"Authorization": "Bearer t", "Content-Type": "application/x-protobuf"}
        return lambda: (
            requests.post(url, body, headers=headers | {"Content-Encoding": encoding}).text
        )

    yield "request size", "8 MiB", make_export_call(bytes(64 * 2**20))
    yield "decompressed size", "8 MiB", make_export_call(gzip.compress(bytes(2**22)) * 1000, "gzip")
    yield (
        "spans in a request",
        "more than 200,000 spans",
        make_export_call(b"\x0a\x04\x12\x02\x12\x00" * 10**6),
    )

    nested_aliases = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 9}]\n" for n in range(12))
    for name, expected_error, text in (
        ("settings size", "larger than", "#" * 2**26),
        ("YAML nesting", "nest", "[" * 200_000),
        ("YAML aliases", "aliases expanded", f"k0: &k0 [ha]\n{nested_aliases}"),
        ("YAML items", "items", f"[{'a,' * 100_000}]"),
    ):
        path = _write_file(directory / "settings.yaml", text)
        yield name, expected_error, lambda path=path: settings.load_settings(path)


def _write_file(path: Path, text: str) -> Path:
    path.write_text(text)
    return path


def _get_rejection_message(attempt: Callable[[], object]) -> str:
    try:
        return str(attempt())
    except CclhError as error:
        return str(error)


def _read_memory_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
