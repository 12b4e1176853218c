"""Tests the plots of a suspect's evidence."""

import re

import polars as pl
import pytest

from cclh.api.diagnosis import Evidence
from cclh.reports.sections import plots
from cclh.reports.svg import line_chart
from tests.support.report_samples import make_context


def test_suspect_plots_have_before_and_after_values_and_sibling_lines(outage):
    actual = plots.build_suspect_plots(make_context(outage), outage.diagnosis.suspects[0])
    assert {plot.title: (plot.before, plot.after) for plot in actual} == {
        "cpu_cores": pytest.approx((0.1, 0.9)),
        "Mean self time of spans": pytest.approx((0.019, 0.523), abs=0.001),
        "Mean duration of calls": pytest.approx((0.025, 0.529), abs=0.001),
        "Share of requests that failed": pytest.approx((0, 0.2), abs=0.02),
        "Share of log lines that report an error": (0, 0.5),
    }
    assert {value for _, value in actual[0].sibling_lines[0]} == {0.1}
    onset = line_chart.build_chart(actual[0], make_context(outage)).onset
    assert onset == pytest.approx(line_chart.LEFT + 0.6 * (line_chart.RIGHT - line_chart.LEFT))
    assert re.fullmatch("▂+┃█+", line_chart.format_sparkline(actual[0], make_context(outage)))


@pytest.mark.parametrize(
    ("source", "evidence_fields", "expected"),
    [
        (
            "spans",
            {"measure": "duration", "operation": "GET /*"},
            ("Mean duration of GET /*", 0.02),
        ),
        (
            "spans",
            {"measure": "step", "operation": "HGET", "peer": "db"},
            ("Traced HGET per second", 0.25),
        ),
        ("spans", {"measure": "share of requests"}, ("Traced requests per second", 0.25)),
        (
            "logs",
            {"measure": "step", "signal": "cache <*> id"},
            ('Share of log lines like "cache <*> id"', 0.5),
        ),
        (
            "logs",
            {"measure": "step", "signal": "cache w..."},
            ('Share of log lines like "cache w..."', 0.5),
        ),
        ("logs", {"measure": "step", "signal": "never (logged"}, None),
        ("logs", {"measure": "step", "signal": "share of lines"}, None),
        ("metrics", {"signal": "absent"}, None),
    ],
)
def test_suspect_plots_use_rows_named_by_evidence(outage, source, evidence_fields, expected):
    item = Evidence(source=source, entity="cart-1", message="", **{"signal": ""} | evidence_fields)
    suspect = outage.diagnosis.suspects[0].model_copy(update={"evidence": [item]})
    actual = [
        (plot.title, round(plot.before, 6))
        for plot in plots.build_suspect_plots(make_context(outage), suspect)
    ]
    assert actual == ([expected] if expected else [])


def test_suspect_plot_of_stopped_operation_drops_to_zero(outage):
    spans = outage.snapshot.spans
    stopped = spans.filter((pl.col("span_id") != "d") | (pl.col("time") < outage.diagnosis.onset))
    item = Evidence(
        source="spans", signal="", measure="step", operation="HGET", entity="cart-1", message=""
    )
    suspect = outage.diagnosis.suspects[0].model_copy(update={"evidence": [item]})
    (plot,) = plots.build_suspect_plots(make_context(outage.replace_tables(spans=stopped)), suspect)
    assert (plot.before, plot.after) == (0.25, 0)
