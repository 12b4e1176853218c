"""Tests the selection of changed log templates."""

from cclh.reports.sections import log_changes
from cclh.snapshot import tables
from tests.support.report_samples import make_context


def test_find_log_changes_returns_new_and_stopped_templates(outage):
    changes = [
        (item.change, item.line, item.before, item.after)
        for item in log_changes.find_log_changes(make_context(outage))
    ]
    assert changes == [
        ("new", "ERROR deadline exceeded after 180 ms  ", 0, 60),
        ("stopped", "cache warm id=178", 90, 0),
    ]


def test_find_log_changes_omits_stopped_templates_for_partial_logs(outage):
    partial = outage.replace_tables(sources=(tables.Source(name="logs", state="Partial"),))
    assert [line.change for line in log_changes.find_log_changes(make_context(partial))] == ["new"]
