"""Tests the geometry of line charts."""

import polars as pl

from cclh.reports.sections import plots
from cclh.reports.svg import line_chart
from tests.support.report_samples import make_context


def test_build_chart_clips_and_labels_baseline_spike(outage):
    spike = pl.when(pl.col("time") == outage.snapshot.start).then(50.0).otherwise("value")
    spike_context = make_context(
        outage.replace_tables(metrics=outage.snapshot.metrics.with_columns(value=spike))
    )
    chart = line_chart.build_chart(
        plots.build_suspect_plots(spike_context, spike_context.suspects[0])[0], spike_context
    )
    assert (chart.ticks[-1][1], chart.peak) == ("1.2", "50")


def test_build_chart_interrupts_line_at_missing_data(outage):
    metrics = outage.snapshot.metrics.filter(~pl.col("time").dt.minute().is_in([2, 3]))
    gap_context = make_context(outage.replace_tables(metrics=metrics))
    plot = plots.build_suspect_plots(gap_context, gap_context.suspects[0])[0]
    assert line_chart.build_chart(plot, gap_context).lines[0].count("M") == 2
