"""Tests the selection of example traces."""

from cclh.reports.sections import traces
from tests.support.report_samples import make_context


def test_select_example_traces_returns_slowest_and_failed(outage):
    slow, failed = traces.select_example_traces(make_context(outage))
    assert (slow.id, slow.has_failed, failed.has_failed) == (f"{298:032x}", False, True)
    assert [span.depth for span in slow.spans] == [0, 1, 2, 3]
    assert [span.is_culprit for span in slow.spans] == [False, False, True, True]
