"""Parses the logs and metrics of OTLP JSON. Metrics get the names that Prometheus gives them."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from cclh.collectors.core.prometheus_matrix import Labels
from cclh.collectors.traces.otlp_parser import parse_json_attributes
from cclh.importing.exported_data import (
    LOG_SCHEMA,
    SAMPLE_SCHEMA,
    ContainerLog,
    ExportedData,
    Origin,
    Series,
)

type Message = Mapping[str, Any]

_ORIGIN_KEYS = ("k8s.namespace.name", "k8s.pod.name", "host.name", "k8s.pod.ip", "service.name")
_EXCEPTION_KEYS = ("exception.type", "exception.message")
# Each level has four severity numbers, starting at 1.
_LEVELS = dict(enumerate(("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL")))
_UNIT_SUFFIXES = {"s": "_seconds", "ms": "_milliseconds", "By": "_bytes"}
_DELTA_TEMPORALITIES = (1, "AGGREGATION_TEMPORALITY_DELTA")
_METRIC_TYPES = ("gauge", "sum", "histogram", "exponentialHistogram", "summary")


class OtlpParser:
    """Parses the export requests of one file. `store_rows` adds their rows to `data`."""

    def __init__(self, data: ExportedData, path: Path) -> None:
        self._data, self._path = data, path
        self._log_rows: dict[tuple[Origin, str], list[tuple[int, bool, str]]] = defaultdict(list)
        self._sample_rows: list[tuple[int, int, float]] = []

    def add_logs(self, resources: Iterable[Message]) -> None:
        """Add the records of `resources`, a `resourceLogs` list."""
        for resource_logs in resources:
            resource = parse_json_attributes(resource_logs.get("resource") or {})
            for scope in resource_logs.get("scopeLogs") or ():
                for record in scope.get("logRecords") or ():
                    attributes = parse_json_attributes(record) | resource
                    origin = Origin(*(str(attributes.get(key, "")) for key in _ORIGIN_KEYS))
                    container = str(attributes.get("k8s.container.name", ""))
                    is_stderr = attributes.get("log.iostream") == "stderr"
                    time = _get_time(record, "timeUnixNano")
                    if time := time or _get_time(record, "observedTimeUnixNano"):
                        row = time, is_stderr, _format_record(record, attributes)
                        self._log_rows[origin, container].append(row)

    def add_metrics(self, resources: Iterable[Message]) -> None:
        """Add the data points of `resources`, a `resourceMetrics` list."""
        for resource_metrics in resources:
            resource_labels = _convert_attributes(resource_metrics.get("resource") or {})
            for scope in resource_metrics.get("scopeMetrics") or ():
                for metric in scope.get("metrics") or ():
                    self._add_metric(metric, resource_labels)

    def store_rows(self) -> None:
        self._data.logs += (
            ContainerLog(self._path, *key, pl.DataFrame(rows, LOG_SCHEMA, orient="row"))
            for key, rows in self._log_rows.items()
        )
        if self._sample_rows:
            schema = {**SAMPLE_SCHEMA, "time": pl.Int64()}
            samples = pl.DataFrame(self._sample_rows, schema, orient="row")
            self._data.sample_frames.append(samples.cast(SAMPLE_SCHEMA))

    def _add_metric(self, metric: Message, resource_labels: Labels) -> None:
        metric_type = next((key for key in _METRIC_TYPES if key in metric), None)
        if metric_type is None:
            return
        body, unit_suffix = metric[metric_type], _UNIT_SUFFIXES.get(metric.get("unit", ""), "")
        name = _convert_name(metric["name"]).removesuffix("_total").removesuffix(unit_suffix)
        is_monotonic = metric_type not in ("gauge", "sum") or bool(body.get("isMonotonic"))
        is_delta = is_monotonic and body.get("aggregationTemporality") in _DELTA_TEMPORALITIES
        # The Collector's Prometheus receiver keeps the suffix, also for gauges.
        has_total_suffix = is_monotonic or metric["name"].endswith("_total")
        for point in body.get("dataPoints") or ():
            time = _get_time(point, "timeUnixNano")
            seconds = (time - _get_time(point, "startTimeUnixNano")) / 1e9 if is_delta else 1
            if not time or seconds <= 0:
                continue
            labels = resource_labels | _convert_attributes(point)
            if metric_type not in ("gauge", "sum"):
                values = list(_list_histogram_values(point, labels))
            elif (value := point.get("asDouble", point.get("asInt"))) is not None:
                values = [("_total" * has_total_suffix, labels, float(value))]
            else:
                continue
            for suffix, value_labels, value in values:
                series = Series(
                    name + unit_suffix + suffix, value_labels, is_monotonic and not is_delta
                )
                index = self._data.register_series(series)
                self._sample_rows.append((index, time // 1000, value / seconds))


def _list_histogram_values(point: Message, labels: Labels) -> Iterator[tuple[str, Labels, float]]:
    """Yield the name suffix, labels and value of each series of the histogram `point`."""
    yield "_count", labels, float(point.get("count", 0))
    yield "_sum", labels, float(point.get("sum", 0))
    bounds = (*point.get("explicitBounds", ()), "+Inf")
    counts = itertools.accumulate(map(float, point.get("bucketCounts", ())))
    for bound, count in zip(bounds, counts, strict=False):
        yield "_bucket", labels | {"le": str(bound)}, count


def _get_time(message: Message, key: str) -> int:
    """Return the Unix nanoseconds in `message[key]`, or 0 if they are unset."""
    if not 0 <= (time := int(message.get(key, 0))) < 2**63:
        raise ValueError(f"{key} is out of range")
    return time


def _convert_name(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _convert_attributes(message: Message) -> Labels:
    return {_convert_name(key): str(value) for key, value in parse_json_attributes(message).items()}


def _format_record(record: Message, attributes: Mapping[str, Any]) -> str:
    """Return `record` as a line of the form `LEVEL message`, or as JSON if its body is a map."""
    number = record.get("severityNumber", 0)
    if isinstance(number, str) and not number.isdecimal():  # the name of the enumeration value
        level = number.removeprefix("SEVERITY_NUMBER_").rstrip("234").replace("UNSPECIFIED", "")
    else:
        level = _LEVELS.get((int(number) - 1) // 4, "")
    level = level or record.get("severityText", "").upper()
    body = _decode_value(record.get("body") or {})
    if isinstance(body, dict):
        return json.dumps(({"level": level} if level else {}) | body)
    text = "" if body is None else str(body)
    if text.startswith("{"):  # a prefix would keep the JSON from being flattened
        return text
    exception = ": ".join(str(attributes[key]) for key in _EXCEPTION_KEYS if key in attributes)
    prefix = "" if text.startswith(level) else level
    return " ".join(filter(None, [prefix, text, exception]))


def _decode_value(value: Message) -> Any:
    """Convert the AnyValue `value` to a scalar, a list or a dict."""
    if "kvlistValue" in value:
        pairs = value["kvlistValue"].get("values", ())
        return {pair["key"]: _decode_value(pair.get("value", {})) for pair in pairs}
    if "arrayValue" in value:
        return list(map(_decode_value, value["arrayValue"].get("values", ())))
    return next(iter(value.values()), None)
