"""Tests for parsing the responses to range queries."""

import json

import hypothesis
from hypothesis import strategies

from cclh.collectors.core import prometheus_matrix


def test_parse_matrix_reads_recorded_responses(recorded):
    def parse_recording(name):
        return prometheus_matrix.parse_matrix(recorded(f"prometheus/{name}.json").encode())

    labels, table = parse_recording("range-matrix")
    assert labels == [{"instance": "127.0.0.1:9090", "job": "prometheus"}]
    assert table["time"].dt.epoch("s").to_list() == [1798894495, 1798894499, 1798894503, 1798894507]
    assert table["value"][1] == 0.00166583374979177
    assert set(parse_recording("range-nan-inf")[1]["value"].is_finite()) == {False}
    assert parse_recording("range-empty")[1].is_empty()


SAMPLES = strategies.lists(strategies.tuples(strategies.integers(0, 2**31), strategies.floats()))
LABELS = strategies.dictionaries(
    strategies.just("values"), strategies.text() | strategies.just('"values":[[1,"2"]]')
)


@hypothesis.settings(derandomize=True, deadline=None, max_examples=50)
@hypothesis.given(strategies.lists(strategies.tuples(LABELS, SAMPLES)), strategies.booleans())
def test_parse_matrix_round_trips_generated_series(expected_series, is_indented):
    native = [[1, {"buckets": [[0, "1", "2", "3"]]}]]
    result = [
        {
            "metric": labels,
            "values": [(timestamp, str(value)) for timestamp, value in samples],
            "histograms": native,
        }
        for labels, samples in expected_series
    ]
    response_body = json.dumps({"data": {"result": result}}, indent=1 if is_indented else None)
    labels, table = prometheus_matrix.parse_matrix(response_body.encode())
    rows = [(labels[index], int(time.timestamp()), value) for index, time, value in table.rows()]
    assert repr(rows) == repr(
        [
            (series_labels, *sample)
            for series_labels, samples in expected_series
            for sample in samples
        ]
    )
