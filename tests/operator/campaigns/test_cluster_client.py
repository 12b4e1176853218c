"""Tests of campaigns and observed experiments whose telemetry sources are incomplete."""

import dataclasses
import re

import polars as pl
import pytest

from cclh import errors
from cclh.collectors.core import source_states
from cclh.collectors.core.result import CollectionResult, PendingRowsWarning, run_tasks_concurrently
from cclh.snapshot import tables

HEALTHY, FAULT = (None, None), ("web-1", "cpu")
ROWS = pl.DataFrame({"row": [1]})


def make_source_from_failures(*failures):
    """Return the source for one successful request and one request per error in `failures`."""

    def send_request(failure):
        if failure:
            raise failure

    warnings = []
    run_tasks_concurrently(send_request, [None, *failures], warnings)
    return source_states.describe_source("traces", CollectionResult(ROWS, "Jaeger", warnings))


def make_source_from_warnings(table, *warnings):
    return source_states.describe_source("traces", CollectionResult(table, "Tempo", list(warnings)))


FAILED_SOURCE = make_source_from_failures(
    errors.BackendError("returned HTTP 503"), errors.NoDataError("expired")
)


def start_fault(cluster):
    cluster.create_campaign()
    cluster.run_operator(until=cluster.list_active_faults)


@pytest.mark.parametrize(
    "source",
    [FAILED_SOURCE, make_source_from_warnings(ROWS, PendingRowsWarning("too new"))],
)
def test_case_is_stored_once_source_is_complete(cluster, source):
    start_fault(cluster)
    cluster.sources = [source]
    cluster.run_operator(100)
    assert (cluster.list_stored_labels(), cluster.get_ready_condition().reason) == (
        [HEALTHY],
        "IncompleteSnapshot",
    )
    cluster.sources = []
    cluster.run_operator()
    assert (cluster.list_stored_labels(), len(cluster.faults)) == ([HEALTHY, FAULT], 1)


def test_case_with_persistent_source_failure_is_skipped_with_cause(cluster):
    start_fault(cluster)
    cluster.sources = [FAILED_SOURCE]
    cluster.run_operator()
    assert (cluster.list_stored_labels(), cluster.get_ready_condition().reason) == (
        [HEALTHY],
        "Completed",
    )
    assert re.search(
        "2 of 3 requests failed.*returned HTTP 503", cluster.get_status().cases[1].note
    )


@pytest.mark.parametrize(
    "source",
    [
        make_source_from_warnings(ROWS, "sampled evenly"),
        make_source_from_warnings(tables.make_empty_table("spans")),
        make_source_from_failures(errors.NoDataError("expired")),
    ],
)
def test_sampled_or_empty_source_does_not_delay_case(cluster, source):
    cluster.sources = [source]
    cluster.create_campaign()
    cluster.run_operator(200)
    assert cluster.list_stored_labels() == [HEALTHY, FAULT]


def test_observed_experiment_with_failed_source_is_not_stored(cluster):
    cluster.sources = [FAILED_SOURCE]
    cluster.create_external_experiment(
        "external", "stresschaos", ["web-1"], duration="60s", stressors={"cpu": {}}
    )
    cluster.run_observer(800)
    assert cluster.list_stored_labels("observed") == []
    assert "returned HTTP 503" in cluster.api.events[-1]["message"]


def test_missing_values_do_not_count_as_recovery(cluster):
    original_collect = cluster.collect_snapshot

    def collect_until_fault_end(request, backends):
        snapshot = original_collect(request, backends)
        end = cluster.faults[0].end if cluster.faults else snapshot.end
        return dataclasses.replace(snapshot, metrics=snapshot.metrics.filter(pl.col("time") < end))

    cluster.collect_snapshot = collect_until_fault_end
    cluster.restart_operator()
    cluster.create_campaign(repeats=2)
    cluster.run_operator()
    assert (cluster.get_ready_condition().reason, len(cluster.faults)) == ("NotRecovered", 1)
    assert "has no value after the fault's end" in cluster.get_ready_condition().message
