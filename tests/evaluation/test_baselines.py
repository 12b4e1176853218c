"""Tests of the baselines that rank vertices without a model."""

import numpy as np
import pytest

from cclh.evaluation import baselines
from cclh.features.analysis.pipeline import analyze_snapshot
from tests.support.snapshot_builders import make_baseline_metrics, make_snapshot, make_timestamp


@pytest.mark.parametrize("name", baselines.RANKERS)
def test_ranker_prefers_saturated_callee_to_slow_callers(name):
    latencies = {f"{pod}_latency": 0.1 for pod in ("front_1", "api_1", "api_2", "db_1")}
    metrics = make_baseline_metrics(db_1_cpu=2.0, **latencies)
    analysis = analyze_snapshot(make_snapshot(metrics=metrics))
    assert analysis.vertices.names[np.nanargmax(baselines.RANKERS[name](analysis))] == "db-1"


def test_baro_and_n_sigma_match_manual_calculation():
    values_by_second = {-50: 1, -40: 2, -30: 3, -20: 4, -10: 10, 10: 7, 20: 13}
    rows = [
        (make_timestamp(second), "db-1", None, "cpu", "cpu", float(value))
        for second, value in values_by_second.items()
    ]
    analysis = analyze_snapshot(make_snapshot(metrics=rows, start=-60, end=30))
    vertex = analysis.vertices.index["db-1"]
    # The baseline has median 3, quartiles 2 and 4, mean 4 and variance 10.
    assert baselines.score_baro(analysis)[vertex] == pytest.approx((13 - 3) / (4 - 2))
    assert baselines.score_n_sigma(analysis)[vertex] == pytest.approx((13 - 4) / 10**0.5)
