"""Tests of the field-level comparison of objects."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cclh.diagnosis.changes.fields import UNSET, diff_fields


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"env": [{"name": "A", "value": "1"}]}, {"env": [{"name": "A"}]}, [("env[A]", "1", '""')]),
        ({}, {"args": ["-v"]}, [("args", UNSET, '["-v"]')]),
        ({"hostNetwork": True}, {}, [("hostNetwork", "true", UNSET)]),
        ({"rules": [{"a": 1}]}, {"rules": [{"a": 2}]}, [("rules[0].a", "1", "2")]),
        ({"env": [{"name": "A"}, {"name": "B"}]}, {"env": [{"name": "B"}, {"name": "A"}]}, []),
        ({"resources": {}, "args": [], "command": None}, {}, []),
    ],
)
def test_diff_fields_returns_paths_with_old_and_new_values(before, after, expected):
    assert diff_fields(before, after) == expected


JSON_VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["", "a"]),
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "value", "port"]), children)
    ),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(JSON_VALUES, JSON_VALUES)
def test_diff_fields_is_antisymmetric(first, second):
    assert diff_fields(first, first) == []
    reversed_differences = {(path, new, old) for path, old, new in diff_fields(second, first)}
    assert set(diff_fields(first, second)) == reversed_differences
