"""Tests of grouping alerts into incidents."""

import itertools
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclh.operator.alerts import grouping
from tests.support.incident_samples import NOON

GROUPING_WINDOW = timedelta(minutes=30)


def make_alert(identity, start, end=None):
    """Return an alert record; `start` and `end` are minutes after NOON."""

    def make_timestamp(minutes):
        return NOON + timedelta(minutes=minutes)

    return grouping.AlertRecord(
        identity, identity, make_timestamp(start), None if end is None else make_timestamp(end)
    )


def group_messages(*messages):
    """Group `messages` in order, serializing the groups after each as the operator does."""
    groups = []
    for message in messages:
        grouping.group_alerts(groups, message, GROUPING_WINDOW, NOON - timedelta(hours=24))
        groups = [
            grouping.AlertGroup.model_validate_json(group.model_dump_json()) for group in groups
        ]
    return groups


# Each case: the messages in order of arrival, then (alert names, firing count) for each group.
CASES = {
    "repeats": ([[make_alert("a", 0)]] * 3, [("a", 1)]),
    "a slower rule": ([[make_alert("a", 0)], [make_alert("b", 15)]], [("ab", 2)]),
    "an earlier alert, delivered later": (
        [[make_alert("b", 5)], [make_alert("a", 0)]],
        [("ba", 2)],
    ),
    "partly resolved": (
        [[make_alert("a", 0), make_alert("b", 1)], [make_alert("a", 0, 4)]],
        [("ab", 1)],
    ),
    "delayed firing message": (
        [[make_alert("a", 0)], [make_alert("a", 0, 4)], [make_alert("a", 0)]],
        [("a", 0)],
    ),
    "start moved earlier": ([[make_alert("a", 0)], [make_alert("a", -0.1, 4)]], [("a", 0)]),
    "start moved later": ([[make_alert("a", 0)], [make_alert("a", 0.1, 4)]], [("a", 0)]),
    "resolution of an earlier episode": (
        [[make_alert("a", 0)], [make_alert("a", 3)], [make_alert("a", 0, 2)]],
        [("a", 1)],
    ),
    "flapping without resolution messages": (
        [[make_alert("a", 0)], [make_alert("a", 3)], [make_alert("a", 0)]],
        [("a", 1)],
    ),
    "one ends as another starts": (
        [[make_alert("a", 0)], [make_alert("a", 0, 4), make_alert("b", 5)]],
        [("ab", 1)],
    ),
    "delayed alert that started before the end": (
        [[make_alert("a", 0)], [make_alert("a", 0, 4)], [make_alert("b", 3)]],
        [("ab", 1)],
    ),
    "recurrence after resolution": (
        [
            [make_alert("a", 0)],
            [make_alert("a", 0, 4)],
            [make_alert("a", 5)],
            [make_alert("a", 0, 4)],
        ],
        [("a", 0), ("a", 1)],
    ),
    "recurrence without a resolution message": (
        [[make_alert("a", 0)], [make_alert("a", 90)]],
        [("a", 0), ("a", 1)],
    ),
    "new alert during a long-running alert": (
        [[make_alert("a", -300)], [make_alert("a", -300), make_alert("b", 0)]],
        [("a", 1), ("b", 1)],
    ),
    "resolved message only": ([[make_alert("a", 0, 4)]], []),
    "firing for days": ([[make_alert("a", -3000)]], []),
}


@pytest.mark.parametrize(("messages", "expected"), CASES.values(), ids=CASES)
def test_group_alerts_returns_expected_groups(messages, expected):
    actual = [
        ("".join(group.names), group.build_summary().firing) for group in group_messages(*messages)
    ]
    assert actual == expected


def test_group_ends_with_last_alert():
    (group,) = group_messages(
        [make_alert("a", 0), make_alert("b", 1)], [make_alert("a", 0, 9), make_alert("b", 1, 4)]
    )
    assert group.build_summary().resolved_at == NOON + timedelta(minutes=9)


def test_largest_group_fits_annotation():
    firing_alerts = [make_alert(str(index), 29) for index in range(grouping.MAX_MEMBERS + 500)]
    resolved_alerts = [
        make_alert(str(index), 29, 60 * 24 * 300) for index in range(len(firing_alerts))
    ]
    (group,) = group_messages(
        [make_alert("first", 0), *firing_alerts], [make_alert("first", 0, 30), *resolved_alerts]
    )
    assert group.build_summary().firing == 0
    assert len(group.model_dump_json()) < 200 * 1024


@given(st.lists(st.integers(0, 30), min_size=1, max_size=20))
def test_alert_storm_forms_one_group_in_any_order(starts):
    (group,) = group_messages(
        *([make_alert(str(index), start)] for index, start in enumerate(starts))
    )
    assert group.build_summary().firing == len(starts)


@given(st.lists(st.tuples(st.integers(0, 200), st.none() | st.integers(0, 40)), max_size=12))
def test_group_alerts_is_idempotent(episodes):
    messages = []
    for index, (start, length) in enumerate(episodes):
        messages.append([make_alert(str(index), start)])
        if length is not None:
            messages.append([make_alert(str(index), start, start + length)])
    assert group_messages(*messages, *messages) == group_messages(*messages)


SEVERITIES = ("info", "warning", "error", "critical")


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 2)), min_size=1, max_size=10))
def test_simultaneous_alerts_escalate_once_per_severity_increase_of_a_rule(name_rank_pairs):
    messages = [
        [grouping.AlertRecord(str(index), name, NOON, severity=SEVERITIES[rank])]
        for index, (name, rank) in enumerate(name_rank_pairs)
    ]
    increase_count = sum(
        all(rank > other_rank for other, other_rank in name_rank_pairs[:index] if other == name)
        for index, (name, rank) in enumerate(name_rank_pairs)
    )
    (group,) = group_messages(*messages, *messages)
    assert len(group.escalations) == increase_count - 1


def test_group_with_the_most_rules_and_severities_fits_annotation():
    start, end = NOON + timedelta(minutes=29), NOON + timedelta(days=300)
    alerts = [
        grouping.AlertRecord(f"{index}{severity}", f"Rule{index}", start, end, severity=severity)
        for index, severity in itertools.product(range(1100), SEVERITIES)
    ]
    (group,) = group_messages([make_alert("first", 0), *alerts])
    assert len(group.model_dump_json()) < 200 * 1024


def test_escalation_without_a_stored_rank_is_a_warning():
    group = grouping.AlertGroup(start=NOON, members={"a": (0, None)}, escalations=[1000])
    group.add_alert(grouping.AlertRecord("b", "b", NOON, severity="critical"))
    assert [escalation.severity_rank for escalation in group.list_escalations()] == [1, 3]


def test_monitor_alarms_are_stored_under_the_released_key():
    annotation = '{"start":"2027-01-02T12:00:00Z","members":{"a":[0,null]},"prompt":{"a":"web"}}'
    group = grouping.AlertGroup.model_validate_json(annotation)
    assert group.get_firing_monitor_alarms() == {"a": "web"}
    assert group.model_dump_json(exclude_defaults=True) == annotation
