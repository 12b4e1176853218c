"""Tests of the choice between onset candidates."""

from types import SimpleNamespace

import numpy as np
import pytest

from cclh.diagnosis.onset_selection import select_onset_candidate
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.model.predictor import Prediction
from tests.support.snapshot_builders import make_snapshot, make_timestamp


@pytest.mark.parametrize(("first_probability", "is_replaced"), [(0.01, True), (0.5, False)])
def test_other_onset_is_selected_only_if_it_is_far_more_probable(first_probability, is_replaced):
    steps = [("db-1", "cpu", 0, 0.05, 2), ("api-1", "memory", -300, 1e8, 1e9)]
    rows = [
        (make_timestamp(second), pod, None, family, family, after if second >= start else before)
        for pod, family, start, before, after in steps
        for second in range(-600, 180, 15)
    ]
    analysis = analyze_snapshot(make_snapshot(metrics=rows, onset=None))
    is_culprit = 1.0 * (np.array(analysis.vertices.names) == "db-1")

    def predict(candidate):
        return Prediction(first_probability if candidate is analysis else 1.0, is_culprit, None)

    selected, prediction = select_onset_candidate(analysis, SimpleNamespace(predict=predict))
    assert (selected.onset != analysis.onset) == is_replaced
    assert prediction.fault_probability == predict(selected).fault_probability
