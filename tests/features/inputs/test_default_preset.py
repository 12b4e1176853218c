"""Tests of the invariants of the default preset's inputs."""

import dataclasses

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.features.inputs import default_preset
from tests.support.snapshot_builders import (
    analyze_rows,
    make_baseline_metrics,
    make_snapshot,
    make_timestamp,
)


def build_default_inputs(analysis):
    return default_preset.build_inputs(analysis, True, frozenset())


@given(st.sampled_from([1e-3, 7.0, 1e6]))
def test_inputs_are_invariant_to_metric_units(factor):
    snapshot = make_snapshot(metrics=make_baseline_metrics(api_1_cpu=1.0, db_1_latency=0.1))
    scaled = snapshot.metrics.with_columns(pl.col("value") * factor)
    first, second = (
        build_default_inputs(analyze_snapshot(variant)).modalities["metrics"].summary
        for variant in (snapshot, dataclasses.replace(snapshot, metrics=scaled))
    )
    np.testing.assert_allclose(first, second, atol=1e-4)


VALUES = st.one_of(st.none(), st.floats(), st.floats(0, 1))


NAMES = st.sampled_from(["api-1", "api", "n1", "db-1", "unknown"])


@given(
    st.lists(st.tuples(st.integers(-700, 250), NAMES, st.sampled_from([None, "*", "db"]), VALUES)),
    st.sampled_from(["cpu", "errors", "latency", "lifecycle"]),
    st.sampled_from([None, -600, 0, 180]),
)
def test_inputs_are_finite_for_arbitrary_metrics(samples, family, onset):
    rows = [(make_timestamp(t), name, peer, family, "m", value) for t, name, peer, value in samples]
    inputs = build_default_inputs(analyze_rows(metrics=rows, onset=onset))
    for table in (
        inputs.vertex_features,
        inputs.neighbor_features,
        *vars(inputs.modalities["metrics"]).values(),
    ):
        assert np.isfinite(table).all()
