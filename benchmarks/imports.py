"""The CPU time of `cclh import` on large files, at two sizes to show how it grows."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from benchmarks.harness import Row
from cclh.importing.snapshot_importer import import_files
from tests.support.export_samples import START, build_list, build_reply, build_series
from tests.support.object_builders import build_event, build_pod, build_workload

POD_COUNTS = (250, 1000)


def _build_dump(pod_count: int) -> dict[str, object]:
    workloads = [build_workload(f"app{index}", replicas=5) for index in range(pod_count // 5)]
    pods = [build_pod(workload, ordinal) for workload in workloads for ordinal in range(5)]
    events = [build_event(pod, f"Step{step}", "done") for pod in pods for step in range(4)]
    return build_list(*workloads, *pods, *events)


def _format_logs(pod_count: int) -> str:
    return "".join(
        f"[pod/app{pod}-0/app] 2026-03-02T11:{line // 60:02}:{line % 60:02}Z served /{line}\n"
        for pod in range(pod_count)
        for line in range(200)
    )


def _format_counters(pod_count: int) -> str:
    series = (
        build_series(
            "http_server_request_duration_seconds_bucket",
            range(0, 100 * bound, bound),
            pod=f"app{pod}-0",
            le=str(bound),
        )
        for pod in range(pod_count)
        for bound in range(1, 11)
    )
    return json.dumps(build_reply(*series))


def _format_spans(pod_count: int) -> str:
    def format_export(pod: int) -> str:
        spans = [
            {
                "traceId": f"{pod * 100 + index:032x}",
                "spanId": f"{index + 1:016x}",
                "startTimeUnixNano": f"{START + index}000000000",
                "endTimeUnixNano": f"{START + index}005000000",
            }
            for index in range(100)
        ]
        resource = {
            "attributes": [{"key": "k8s.pod.name", "value": {"stringValue": f"app{pod}-0"}}]
        }
        return json.dumps(
            {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}
        )

    return "\n".join(map(format_export, range(pod_count)))


_FORMATTERS: dict[str, Callable[[int], str]] = {
    "JSON, 5 objects per pod": lambda count: json.dumps(_build_dump(count), indent=4),
    "YAML, 5 objects per pod": lambda count: yaml.dump(_build_dump(count), Dumper=yaml.CSafeDumper),
    "200 log lines per pod": _format_logs,
    "1,000 samples per pod": _format_counters,
    "100 spans per pod": _format_spans,
}


def measure_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "export")
        for title, format_content in _FORMATTERS.items():
            results = []
            for pod_count in POD_COUNTS:
                path.write_text(format_content(pod_count))
                start_time = time.process_time()
                import_files([path])
                results.append(f"{time.process_time() - start_time:.1f} s at {pod_count:,} pods")
            yield Row(f"Import, {title}", "", ", ".join(results))
