"""A client for the HTTP API of Prometheus, Mimir, Thanos and VictoriaMetrics.

prometheus-api-client makes the label and instant queries through `HttpSession`, which enforces the
limits on response size and time. It does not make the range queries, because it builds a Python
list per sample. For a 7 MB response (2,500 series of 81 samples), version 0.7.2 plus conversion to
a table took 58% more CPU time than `parse_matrix` (168 ms against 106 ms, median of 11 runs), and
54 MB of Python heap against 30 MB.
"""

import json
import math
from collections.abc import Mapping
from datetime import datetime

import polars as pl
import requests
from prometheus_api_client import PrometheusConnect

from cclh.clients import http_session
from cclh.collectors.core import prometheus_matrix, query_escaping
from cclh.collectors.core.prometheus_matrix import Labels, Matrix
from cclh.collectors.core.request import Period

Timestamps = range  # Unix times in seconds
# Each store ignores the options of the others. Without them, Thanos and VictoriaMetrics silently
# omit the data of an unavailable storage node. VictoriaMetrics also aligns timestamps to its cache
# and withholds the newest 30 s.
_QUERY_OPTIONS = {
    "dedup": "true",
    "partial_response": "false",
    "deny_partial_response": "1",
    "nocache": "1",
    "latency_offset": "1ms",
}


def list_timestamps(period: Period, step: int) -> Timestamps:
    """Return the times of a range query. They end with `period`: the newest values matter most."""
    end = int(period.end.timestamp())
    step_count = max(int(end - period.start.timestamp()), 0) // step
    return range(end - step_count * step, end + 1, step)


class PrometheusClient:
    """Queries one store. `warnings` accumulates the store's warnings about missing data."""

    def __init__(
        self, session: http_session.HttpSession, cluster_labels: Mapping[str, str]
    ) -> None:
        self.session = session
        self.warnings: list[str] = []
        self.cluster_labels = cluster_labels
        self._cluster_matchers = query_escaping.build_equality_matchers(cluster_labels)
        self._api = PrometheusConnect(session.url, session=session)
        session.response_callbacks.append(self._record_warnings)  # the library discards warnings

    def build_scope(self, *matchers: str) -> str:
        """Join `matchers` and the matchers of `cluster_labels` into a selector body."""
        return ",".join([*matchers, *self._cluster_matchers])

    def list_label_values(self, label: str, selector: str, period: Period) -> list[str]:
        """Return the values of `label` on the series that match `selector` during `period`."""
        time_range = {
            "start": int(period.start.timestamp()),
            "end": math.ceil(period.end.timestamp()),
        }
        with self.session.wrap_parse_errors():
            label_values = self._api.get_label_values(label, {"match[]": selector, **time_range})
            return [str(value) for value in label_values or ()]

    def query_instant(self, query: str, time: datetime) -> list[tuple[Labels, float]]:
        """Evaluate `query` at `time`, and return (labels, value) for each finite value."""
        with self.session.wrap_parse_errors():
            series_list = self._api.custom_query(
                query, {"time": int(time.timestamp()), **_QUERY_OPTIONS}
            )
            samples = (
                (prometheus_matrix.get_series_labels(series), float(series["value"][1]))
                for series in series_list
            )
            return [(labels, value) for labels, value in samples if math.isfinite(value)]

    def query_range(
        self, query: str, period: Period, step: int, max_steps: float = math.inf
    ) -> Matrix:
        """Evaluate `query` every `step` seconds, with at most `max_steps` steps per request.

        Returns the labels of each series and a table of samples (series, time, value). A series
        that spans several requests appears once per request in the labels.
        """
        labels: list[Labels] = []
        frames = []
        for chunk_labels, points in self._fetch_chunks(
            query, list_timestamps(period, step), max_steps
        ):
            frames.append(points.with_columns(pl.col("series") + len(labels)) if labels else points)
            labels += chunk_labels
        return labels, pl.concat(frames)

    def _fetch_chunks(self, query: str, times: Timestamps, max_steps: float) -> list[Matrix]:
        """Fetch `times`, bisecting it while it exceeds `max_steps` or a limit of the store."""
        if len(times) <= max(max_steps, 1):
            params = {"query": query, "start": times[0], "end": times[-1], "step": times.step}
            try:
                with self.session.wrap_parse_errors():
                    response_body = self.session.fetch_bytes(
                        "/api/v1/query_range", params | _QUERY_OPTIONS
                    )
                    return [prometheus_matrix.parse_matrix(response_body)]
            except http_session.RequestFailed as error:
                # Stores respond with HTTP 422 to a query that exceeds one of their limits.
                if error.status != 422 or len(times) == 1:
                    raise
        halves = times[: len(times) // 2], times[len(times) // 2 :]
        return [chunk for half in halves for chunk in self._fetch_chunks(query, half, max_steps)]

    def _record_warnings(self, response: requests.Response) -> None:
        if b'"warnings"' in response.content:
            for warning in json.loads(response.content).get("warnings") or ():
                if not warning.startswith("PromQL info"):
                    self.warnings.append(f"query warning: {self.session.sanitize_text(warning)}")
