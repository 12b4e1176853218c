"""Compares local evaluation with a real Prometheus, on random series with gaps and resets."""

import numpy as np
import pytest
from polars.testing import assert_frame_equal

from cclh.clients import http_session
from cclh.collectors.core import prometheus_api
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.inventory.name_index import Inventory, Pod
from cclh.collectors.metrics import collector, instant_vectors, local_evaluation
from lab import metricstore
from tests.support import kubernetes_objects
from tests.support.metric_series import START_TIMESTAMP, restrict_catalog

HISTOGRAM = "http_server_request_duration_seconds"
PODS = [Pod("shop", f"web-{index}", "web") for index in range(30)]


def generate_series(has_missing_buckets):
    rng, times = np.random.default_rng(0), START_TIMESTAMP + np.arange(-300, 900, 30)
    for index, pod in enumerate(PODS):
        bounds = ("0", "0.1", "1", "2.5", "10", "+Inf")[index % 4 :]
        for status in ("200", "500")[: 1 + (index % 3 == 0)]:
            rates = rng.choice([0, 0.3, 30], (len(bounds), 1))
            counts = rng.poisson(rates, (len(bounds), len(times))).cumsum(0).cumsum(1)
            counts[:, 25:] -= counts[:, [25]] * (index % 2)
            indices = np.delete(np.arange(len(times)), slice(index, index + rng.integers(8)))
            labels = {"namespace": "shop", "pod": pod.name, "http_response_status_code": status}
            samples = [("count", {}, counts[-1]), ("sum", {}, counts[-1] * rng.random())]
            samples += [("bucket", {"le": le}, row) for le, row in zip(bounds, counts, strict=True)]
            for suffix, bucket_labels, values in samples:
                start = 20 * (has_missing_buckets and bucket_labels == {"le": "2.5"})
                yield (
                    {"__name__": f"{HISTOGRAM}_{suffix}", **labels, **bucket_labels},
                    np.column_stack([times, values])[indices[start:]],
                )


@pytest.mark.parametrize(
    ("has_missing_buckets", "max_response_bytes", "expected_aggregation_count"),
    [(False, 2**20, 0), (True, 2**20, 1), (False, 100_000, 1)],
)
def test_local_evaluation_equals_prometheus(
    monkeypatch, tmp_path, has_missing_buckets, max_response_bytes, expected_aggregation_count
):
    def collect_table(min_pod_count):
        monkeypatch.setattr(collector, "MIN_LOCAL_EVALUATION_PODS", min_pod_count)
        session, urls = kubernetes_objects.make_session(url), []
        session.headers["Accept-Encoding"] = "identity"
        session.response_callbacks.append(lambda response: urls.append(response.url))
        client = prometheus_api.PrometheusClient(session, {})
        inventory = Inventory(CollectionRequest("shop"), PODS, [])
        table = collector.collect_metrics(client, inventory, kubernetes_objects.PERIOD, 15).table
        return table, sum("query=sum" in url or "histogram_quantile" in url for url in urls)

    if not metricstore.find_program("prometheus"):
        pytest.skip("needs prometheus: see lab/install.sh")
    restrict_catalog(monkeypatch, "http_server_error_ratio")
    monkeypatch.setattr(http_session, "MAX_RESPONSE_BYTES", max_response_bytes)
    series = generate_series(has_missing_buckets)
    with metricstore.run_metric_store("prometheus", tmp_path, series) as url:
        actual, aggregation_count = collect_table(len(PODS))
        expected, _ = collect_table(len(PODS) + 1)
    assert expected["metric"].n_unique() == 4
    assert_frame_equal(actual, expected, rel_tol=1e-12)
    assert aggregation_count == expected_aggregation_count


@pytest.mark.parametrize(
    "query", ["a{} / b{}", "avg by ($by) (a{})", "a{} > 1", "a{} and b{} unless c{}", "a{}[5m]"]
)
def test_query_with_other_operators_is_not_compiled(query):
    with pytest.raises(instant_vectors.UnsupportedQueryError):
        local_evaluation.compile_query(query, "pod")
