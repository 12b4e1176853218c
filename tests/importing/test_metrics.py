"""Importing the replies to Prometheus range queries."""

from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cclh.collectors.metrics import catalog
from cclh.errors import InputError
from cclh.importing.metrics import families, terms
from tests.support.export_samples import (
    START,
    build_reply,
    build_series,
    get_values,
    import_contents,
)
from tests.support.object_builders import NOW

POD = {"namespace": "shop", "pod": "cart-6d558f84c9-62t7b"}
CPU = "container_cpu_usage_seconds_total"


def import_series(directory, *series, name="reply.json", **options):
    return import_contents(directory, {name: build_reply(*series)}, **options)[0]


def test_raw_cpu_counters_give_cores_of_pod(tmp_path):
    snapshot = import_series(
        tmp_path,
        build_series(CPU, [0, 15, 30], container="app", job="kubelet", node="n1", **POD),
        build_series(CPU, [0, 15, 30], container="app", job="second scrape", **POD),
        build_series(CPU, [0, 3, 6], start=START + 2, container="proxy", **POD),
        build_series(CPU, [0, 18, 36], **POD),  # the cgroup of the whole pod
        build_series(CPU, [0, 30, 60], id="/", node="n1"),
        build_series(CPU, [0, 9, 18], id="/system.slice", job="kubelet", node="n1"),
    )
    assert get_values(snapshot, "cpu_cores") == pytest.approx([1.2, 1.2])
    assert get_values(snapshot, "node_cpu_cores") == pytest.approx([2, 2])
    assert snapshot.instances["name", "workload"].rows() == [(POD["pod"], "cart"), ("n1", None)]


@pytest.mark.parametrize(
    "values",
    [[30, 45, 60, 5, 20, 35], [0, 0, 30, 30, 60, 60, 90, 90]],
    ids=["reset", "step below scrape interval"],
)
def test_constant_rate_stays_constant(tmp_path, values):
    snapshot = import_series(tmp_path, build_series(CPU, values, **POD))
    assert set(get_values(snapshot, "cpu_cores")) == {1}


def test_histogram_gives_request_metrics_of_catalog(tmp_path):
    def build_part(suffix, increase, **labels):
        return build_series(f"{name}_{suffix}", [0, increase], server_address="db", **POD, **labels)

    name = "http_client_request_duration_seconds"
    snapshot = import_series(
        tmp_path,
        build_part("count", 45, http_response_status_code="200"),
        build_part("count", 15, http_response_status_code="503"),
        build_part("sum", 30),
        *(
            build_part("bucket", count, le=le)
            for le, count in {"1": 54, "2": 60, "+Inf": 60}.items()
        ),
    )
    assert dict(snapshot.metrics.filter(peer="db")["metric", "value"].rows()) == pytest.approx(
        {
            "http_client_requests_per_second": 4,
            "http_client_error_ratio": 0.25,
            "http_client_latency_mean_seconds": 0.5,
            "http_client_latency_p95_seconds": 1.5,
        }
    )


@pytest.mark.parametrize(
    ("name", "value", "family"),
    [("cpu.json", 0.5, "cpu"), ("p95 (1).json", 0.5, "latency"), ("query.json", 40960, "memory")],
)
def test_rated_series_keeps_values_and_gets_family(tmp_path, name, value, family):
    snapshot = import_series(tmp_path, build_series(None, [value, "NaN", value], **POD), name=name)
    assert snapshot.metrics["family", "value"].rows() == [(family, value)] * 2


def test_errors_are_zero_before_their_first_sample(tmp_path):
    contents = {
        "cpu.json": build_reply(build_series(None, [1] * 6, **POD)),
        "errors.json": build_reply(build_series(None, [2, 2], start=START + 60, **POD)),
    }
    assert get_values(import_contents(tmp_path, contents)[0], "errors") == [0, 0, 0, 2, 2]


def test_onset_outside_data_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"the onset .* is outside the data, which runs from"):
        import_series(tmp_path, build_series(CPU, [0, 1], **POD), onset=NOW + timedelta(hours=1))


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("container-network-receive-errors-total", "network"),
        ("istio-error-total", "errors"),
        ("latency-90", "latency"),
        ("workload", "traffic"),
        ("diskio", "disk"),
        ("k8s_pod_memory_working_set_bytes", "memory"),
        ("k8s_pod_memory_available_bytes", "other"),
        ("http_server_active_requests", "other"),
        ("queue_depth", None),
    ],
)
def test_family_is_inferred_from_name(name, family):
    assert families.infer_family(name, {}) == family


def test_resource_terms_have_names_and_families_of_catalog():
    queries = [query for exporter in catalog.load_exporters() for query in exporter.queries]
    for key, term in terms.RESOURCE_TERMS.items():
        matches = [query for query in queries if (query.name, query.family) == term[:2]]
        assert any(key.split()[0] in query.query for query in matches), key


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 99), min_size=3, max_size=9), st.data())
def test_overlapping_replies_equal_one_reply(tmp_path_factory, increases, data):
    values = [sum(increases[:index]) for index in range(len(increases) + 1)]
    split_index = data.draw(st.integers(1, len(increases)))
    later = build_series(
        CPU, values[split_index - 1 :], start=START + 15 * (split_index - 1), **POD
    )
    contents = {
        "a.json": build_reply(later),
        "b.json": [build_series(CPU, values[: split_index + 1], **POD)],  # as promtool prints it
    }
    snapshot, _ = import_contents(tmp_path_factory.mktemp("replies"), contents)
    assert get_values(snapshot, "cpu_cores") == pytest.approx([value / 15 for value in increases])


def test_counter_with_one_sample_gives_no_rate(tmp_path):
    memory = build_series("container_memory_rss", [1, 2], **POD)
    snapshot = import_series(tmp_path, build_series(CPU, [7], **POD), memory)
    assert snapshot.metrics["metric", "value"].rows() == [
        ("memory_rss_bytes", 1),
        ("memory_rss_bytes", 2),
    ]
