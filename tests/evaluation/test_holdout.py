"""Tests of the assignment of cases to the training and held-out splits."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from cclh.evaluation.holdout import HoldoutAssignments, exclude_trained_groups
from cclh.snapshot.labels import Label

LABELS = st.builds(
    Label,
    case=st.uuids().map(str),
    culprit=st.sampled_from([None, *"abcdefg"]),
    fault=st.sampled_from([None, "cpu", "memory"]),
)


@given(st.lists(st.lists(LABELS, max_size=12), max_size=4))
def test_assignments_are_stable_and_leave_every_type_in_training(batches):
    assignments, labels, splits_by_group = HoldoutAssignments(), [], {}
    for batch in batches:
        assignments = HoldoutAssignments.model_validate_json(assignments.model_dump_json())
        assignments.add_labels(batch)
        labels += batch
        for label in labels:
            group = (label.culprit, label.fault) if label.culprit else label.case
            is_held_out = assignments.is_held_out(label)
            assert splits_by_group.setdefault(group, is_held_out) == is_held_out
    faults = [label for label in labels if label.culprit]
    training_types = {label.fault for label in faults if not assignments.is_held_out(label)}
    assert training_types == {label.fault for label in faults}


def test_assignments_hold_out_a_third_of_each_type():
    labels = [
        Label(f"{fault}-{index}", f"pod-{index}", fault)
        for index in range(9)
        for fault in ("cpu", "io")
    ]
    assignments = HoldoutAssignments()
    assignments.add_labels(labels)
    held_out_types = sorted(label.fault for label in labels if assignments.is_held_out(label))
    assert held_out_types == ["cpu"] * 3 + ["io"] * 3


def test_exclude_trained_groups_removes_all_cases_of_a_group():
    rows = [("a", "x", "cpu"), ("b", "x", "cpu"), ("c", "x", "io"), ("d", None), ("e", None)]
    cases = [SimpleNamespace(label=Label(*row), fingerprint=row[0]) for row in rows]
    assert [case.label.case for case in exclude_trained_groups(cases, {"a", "d"})] == ["c", "e"]
