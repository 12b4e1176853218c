"""Tests label selectors and node selector terms."""

import pytest

from cclh.snapshot.objects.selectors import matches_node_terms, matches_selector

LABELS = {"app": "api", "cores": "8"}


@pytest.mark.parametrize(
    ("key", "operator", "values", "expected"),
    [
        ("app", "In", ["api"], True),
        ("zone", "In", ["a"], False),
        ("zone", "NotIn", ["a"], True),
        ("app", "NotIn", ["api"], False),
        ("app", "Exists", [], True),
        ("app", "DoesNotExist", [], False),
        ("cores", "Gt", ["4"], True),
        ("cores", "Lt", ["8"], False),
        ("app", "Gt", ["4"], False),
    ],
)
def test_operators(key, operator, values, expected):
    selector = {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
    assert matches_selector(selector, LABELS) is expected


def test_an_empty_selector_matches_all_and_an_empty_term_nothing():
    assert matches_selector({}, LABELS)
    assert not matches_selector(None, LABELS)
    assert not matches_node_terms([{}], {"metadata": {"name": "node1", "labels": LABELS}})
