import dataclasses
import re
from datetime import timedelta

import pytest
import requests

from cclh.console.pages import incident_list
from cclh.console.sources.records import IncidentRecord, IncidentRow
from tests.support.console import serve_cluster, wait_for_text
from tests.support.incident_samples import NOON, make_diagnosis


def make_row(name, hours=0, **changes):
    time = NOON - timedelta(hours=hours)
    record = IncidentRecord(
        id=name, name=name, namespace="shop", time=time, diagnosis=make_diagnosis()
    )
    return dataclasses.replace(IncidentRow.from_record(record), **changes)


ROWS = [
    make_row("a", is_firing=True),
    make_row("b", 2, cause="OOMKilled"),
    make_row("c", 3, namespace="payments", common_cause_id="node-1"),
    make_row("d", 30, culprits=("cart-2",)),
    make_row("e", 40, state="NoAnomaly", workload=None, cause=None, summary="Nothing"),
    make_row("f", 50, state="NoAnomaly", workload=None, cause=None, summary="Nothing"),
]


@pytest.mark.parametrize(
    ("filters", "expected_names"),
    [
        ({}, "abcdef"),
        ({"q": "CPU  payments"}, "c"),
        ({"q": "oomk"}, "b"),
        ({"state": "Firing"}, "a"),
        ({"state": "NoAnomaly"}, "ef"),
        ({"namespace": "shop", "cause": "cpu", "workload": "cart"}, "ad"),
        ({"common_cause": "node-1"}, "c"),
        ({"period": "24h"}, "abc"),
    ],
)
def test_filters_select_rows(filters, expected_names):
    rows = incident_list.Filters(**filters).select_rows(ROWS, NOON)
    assert "".join(row.name for row in rows) == expected_names


def test_recurrences_share_namespace_workload_and_cause():
    groups = incident_list.group_recurrences(ROWS)
    assert ["".join(row.name for row in group) for group in groups] == ["ad", "b", "c", "e", "f"]


def test_activity_counts_every_row_once():
    bars = incident_list.count_activity(ROWS * 2)
    assert (sum(bar.count for bar in bars), sum(bar.culprit_count for bar in bars)) == (12, 8)


def test_pages_hold_every_recurrence_once(cluster, kubeconfig):
    for index in range(incident_list.PAGE_SIZE + 5):
        cluster.create_incident(f"slow-{index}", make_diagnosis())
    with serve_cluster(kubeconfig) as url:
        wait_for_text(url, "45 times")
        pages = [requests.get(f"{url}?workload=cart&page={page}").text for page in ("x", 99)]
    names = re.findall(r"incidents/shop/(slow-\d+)", "".join(pages))
    assert len(names) == len(set(names)) == 45
