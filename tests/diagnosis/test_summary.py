"""Tests the wording of summaries."""

from cclh.diagnosis.summary import _PREDICATES
from cclh.simulator.cases import FAILURE_TYPES


def test_each_built_in_failure_type_has_a_predicate():
    assert set(FAILURE_TYPES) <= _PREDICATES.keys()
