"""Tests of the history and of the widened window, against a real Prometheus where it matters."""

import json
from datetime import datetime, timedelta
from unittest import mock

import numpy as np
import polars as pl
import pytest
import requests

from cclh.collectors import snapshot_collector, window_widening
from cclh.collectors.core import collection_cache, prometheus_api
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.core.settings import CollectorSettings
from cclh.collectors.metrics import exporter_discovery
from cclh.errors import BackendError
from cclh.snapshot import tables
from cclh.snapshot.serialization import read_snapshot
from lab import metricstore
from tests.support.kubernetes_objects import START as END

MINUTE = timedelta(minutes=1)
REQUEST = CollectionRequest("shop", end=END)
OUTAGE_SECONDS, ROLLOUT_SECONDS = -40 * 60, -100 * 60
API, WEB, BATCH = (f"{name}-7d9f8c6b5d-x2x4z" for name in ("api", "web", "batch"))
DELETED_WEB = "web-5f6b7c8d9b-bcdfg"


def generate_series():
    """Yield 4 hours of series. api fails two thirds of its requests for the last 40 minutes.

    batch uses a core for 2 minutes every 20 minutes, and a rollout replaced the pod of web.
    """
    seconds, rng = np.arange(-4 * 3600, 1, 15), np.random.default_rng(0)
    lifetimes = {WEB: seconds >= ROLLOUT_SECONDS, DELETED_WEB: seconds < ROLLOUT_SECONDS}
    for pod in API, BATCH, WEB, DELETED_WEB:
        requests_per_sample = rng.poisson(150, len(seconds))
        failures = rng.binomial(
            requests_per_sample, (pod == API) * (seconds > OUTAGE_SECONDS) * 2 / 3
        )
        cores = (
            0.1 + (pod == BATCH) * (seconds % 1200 // 120 == 3) + rng.normal(0, 0.003, len(seconds))
        )
        histogram = "http_server_request_duration_seconds"
        for name, status, values in (
            ("container_cpu_usage_seconds_total", "", np.cumsum(15 * cores)),
            ("container_memory_working_set_bytes", "", rng.normal(1e8, 1e5, len(seconds))),
            (f"{histogram}_count", "200", np.cumsum(requests_per_sample - failures)),
            (f"{histogram}_count", "500", np.cumsum(failures)),
            (f"{histogram}_sum", "200", np.cumsum(0.02 * requests_per_sample)),
        ):
            labels = {"__name__": name, "namespace": "shop", "pod": pod, "container": "app"}
            samples = np.column_stack([END.timestamp() + seconds, values])
            yield (
                labels | ({"http_response_status_code": status} if status else {}),
                samples[lifetimes.get(pod, slice(None))],
            )


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    if not metricstore.find_program("prometheus"):
        pytest.skip("needs prometheus: see lab/install.sh")
    directory = tmp_path_factory.mktemp("store")
    with metricstore.run_metric_store("prometheus", directory, generate_series()) as url:
        yield url


def collect_snapshot(url, **settings):
    return snapshot_collector.collect_snapshot(
        REQUEST, CollectorSettings(prometheus={"url": url}, **settings)
    )


def test_outage_of_40_minutes_is_diagnosed_with_its_onset(store, run_cli):
    options = "--namespace", "shop", "--end", END.isoformat(), "--prometheus", store
    exit_code, output = run_cli("diagnose", *options, "--output", "json")
    diagnosis = json.loads(output)
    assert (exit_code, diagnosis["verdict"]) == (0, "CulpritFound")
    assert diagnosis["suspects"][0]["workload"] == "api"
    assert abs(datetime.fromisoformat(diagnosis["onset"]) - (END - 40 * MINUTE)) <= MINUTE


def test_collect_command_stores_symptom_and_keeps_window_of_given_onset(store, run_cli, tmp_path):
    onset = END - 5 * MINUTE
    options = "--namespace", "shop", "--onset", onset.isoformat(), "--prometheus", store
    assert run_cli("collect", *options, "--symptom", "web:latency", "--out", tmp_path / "s")[0] == 0
    snapshot = read_snapshot(tmp_path / "s")
    assert snapshot.symptom.model_dump() == {"entity": "web", "family": "latency"}
    assert snapshot.start == onset - 10 * MINUTE
    assert snapshot.history["time"].max() < snapshot.start
    _, output = run_cli("diagnose", tmp_path / "s", "--symptom", "api", "--output", "json")
    assert json.loads(output)["symptom"]["entity"] == "api"


@pytest.mark.parametrize(
    ("value", "message"), [("api:cpu", "expected errors or latency"), (":errors", "needs a name")]
)
def test_invalid_symptom_is_rejected_before_collection(run_cli, value, message):
    exit_code, output = run_cli("diagnose", "--namespace", "shop", "--symptom", value)
    assert exit_code == 1 and message in output


def test_history_keeps_bursts_and_includes_deleted_pods(store):
    cpu = collect_snapshot(store).history.filter(metric="cpu_cores")
    assert set(cpu["entity"]) == {API, WEB, BATCH}
    assert cpu.filter(entity=BATCH)["value"].quantile(0.75) == pytest.approx(1.1, rel=0.05)
    assert cpu.filter(entity=WEB)["time"].to_list() == cpu.filter(entity=API)["time"].to_list()


def test_history_is_limited_by_duration_and_point_budget(store):
    history = collect_snapshot(store, window={"history_seconds": 3600}).history
    assert history["time"].n_unique() == 6
    history = collect_snapshot(store, limits={"metric_points": 13_500}).history
    assert "errors" in history["family"] and "traffic" not in history["family"]
    assert history["time"].min() > END - 220 * MINUTE


def test_failed_history_queries_change_nothing_else(store, serve):
    def forward_request(call):
        if call.params.get("step") == "600":
            return 400, "query range is too long"
        response = requests.get(store + call.path.partition("?")[0], call.params, timeout=30)
        return response.json()

    url = serve(forward_request).url
    actual, expected = collect_snapshot(url), collect_snapshot(url, window={"history_seconds": 0})
    assert actual.history.is_empty() and expected.history.is_empty()
    assert actual.metrics.equals(expected.metrics) and actual.sources == expected.sources


def test_history_is_not_queried_if_all_range_queries_fail(store, serve):
    def forward_request(call):
        if call.path.endswith("query_range"):
            return 422, "query processing would load too many samples"
        return requests.get(store + call.path, call.params, timeout=30).text

    server = serve(forward_request)
    with pytest.raises(BackendError, match="too many samples"):
        collect_snapshot(server.url)
    queries = [call.params["query"] for call in server.calls if call.path.endswith("query_range")]
    assert queries and not any(query.startswith("max_over_time((") for query in queries)


def make_snapshot(family, *changes, history_minutes=1440):
    """Return a snapshot with one series for each (minutes before the end, before, after)."""
    start = END - 15 * MINUTE

    def make_table(times):
        rows = [
            (time, f"pod-{index}", family, family, after if time > END - age * MINUTE else before)
            for index, (age, before, after) in enumerate(changes)
            for time in times
        ]
        return pl.DataFrame(rows, ["time", "entity", "family", "metric", "value"], orient="row")

    frames = {
        "metrics": make_table([start + index * MINUTE for index in range(16)]),
        "history": make_table([start - age * MINUTE for age in range(0, history_minutes, 10)]),
    }
    return tables.build_snapshot(start, None, END, frames)


@pytest.mark.parametrize(
    ("family", "changes", "expected_age"),
    [
        ("errors", [(16, 0.0, 0.66)], 25),
        ("errors", [(14.5, 0.0, 0.66)], 15),
        ("errors", [(300, 0.01, 0.2)], 305),
        ("latency", [(40, 0.05, 0.8)], 45),
        ("errors", [(40, 0.0, 0.6), (5, 0.0, 0.9)], 45),
        pytest.param("errors", [(8, 0.0, 0.66)], None, id="starts in the window"),
        pytest.param("errors", [(500, 0.0, 0.66)], None, id="exceeds the maximum window"),
        pytest.param("errors", [(40, 0.6, 0.6)], None, id="permanent"),
        pytest.param("errors", [(40, 0.0, 0.01)], None, id="negligible"),
        pytest.param("errors", [(200, 0.0, 0.1), (5, 0.0, 0.9)], None, id="recent is worse"),
        pytest.param("latency", [(40, 0.1, 0.2)], None, id="daily variation"),
    ],
)
def test_find_outage_start(family, changes, expected_age):
    start = window_widening.find_outage_start(make_snapshot(family, *changes))
    assert start == (expected_age and END - expected_age * MINUTE)


def test_series_that_always_failed_starts_with_its_history():
    snapshot = make_snapshot("errors", (40, 0.7, 0.7), history_minutes=30)
    assert window_widening.find_outage_start(snapshot) == END - 45 * MINUTE


def test_first_snapshot_is_kept_if_widened_collection_fails():
    snapshot, lookbacks = make_snapshot("errors", (350, 0.0, 0.66)), []

    def collect_once(request, settings):
        lookbacks.append(settings.window.lookback_seconds)
        if len(lookbacks) > 1:
            raise BackendError("timed out")
        return snapshot

    result = window_widening.collect_from_outage_start(collect_once, REQUEST, CollectorSettings())
    assert result is snapshot and lookbacks == [900, 6 * 3600]


@pytest.mark.parametrize(
    ("shift_seconds", "elapsed_seconds", "is_reused"),
    [(10, 10, True), (90, 10, False), (10, collection_cache.TTL_SECONDS, False)],
)
def test_discovery_and_history_are_reused_only_for_nearly_same_window(
    store, monkeypatch, shift_seconds, elapsed_seconds, is_reused
):
    now, settings = 0, CollectorSettings(prometheus={"url": store})
    cache = collection_cache.CollectionCache(lambda: now)
    earlier_request = CollectionRequest("shop", end=END - timedelta(seconds=shift_seconds))
    earlier = snapshot_collector.collect_snapshot(earlier_request, settings, cache=cache)
    expected = collect_snapshot(store)
    now += elapsed_seconds
    probe = mock.Mock(wraps=exporter_discovery.list_candidates)
    monkeypatch.setattr(exporter_discovery, "list_candidates", probe)
    actual = snapshot_collector.collect_snapshot(REQUEST, settings, cache=cache)
    assert probe.called is not is_reused
    assert actual.metrics.equals(expected.metrics)
    assert actual.history.height and actual.history.equals(
        (earlier if is_reused else expected).history
    )


def test_history_with_query_warnings_is_not_reused(store, monkeypatch):
    history_queries, query_range = [], prometheus_api.PrometheusClient.query_range

    def add_history_warning(client, query, *arguments):
        if query.startswith("max_over_time(("):
            history_queries.append(query)
            client.warnings.append("query warning: remote read failed")
        return query_range(client, query, *arguments)

    monkeypatch.setattr(prometheus_api.PrometheusClient, "query_range", add_history_warning)
    settings = CollectorSettings(prometheus={"url": store})
    cache = collection_cache.CollectionCache()
    for _ in range(2):
        history_queries.clear()
        snapshot_collector.collect_snapshot(REQUEST, settings, cache=cache)
        assert history_queries
