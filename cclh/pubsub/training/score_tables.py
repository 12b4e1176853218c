"""Formats detector results as text and tables, for the terminal and for reports."""

from collections.abc import Sequence

from cclh.pubsub.training import scoring
from cclh.reports.tables import Table

_MAX_LISTED_ALARMS = 5


def format_alarms(result: scoring.RunResult) -> str:
    """Return one line with the alarms and the missed faults of `result`."""
    parts = []
    for alarm in result.alarms[:_MAX_LISTED_ALARMS]:
        suffixes = {None: "", True: f", delay {result.delays.get(alarm.node)}", False: ", false"}
        parts.append(
            f"{alarm.node} at {alarm.time} ({alarm.probability:.0%}{suffixes[alarm.true]})"
        )
    if omitted := result.alarms[_MAX_LISTED_ALARMS:]:
        parts.append(f"{len(omitted)} more")
    missed = [f"missed {node}" for node, delay in result.delays.items() if delay is None]
    return "; ".join([*(parts or ["no alarm"]), *missed])


def build_alarm_table(results: Sequence[scoring.RunResult]) -> Table:
    return (
        "Alarms",
        ["Run", "Root cause"],
        [[result.title, format_alarms(result)] for result in results],
    )


def build_score_tables(results: Sequence[scoring.RunResult]) -> list[Table]:
    """Return the score and confusion tables by category, or [] if no run has a label."""
    score_rows, matrix_rows = [], []
    for category, summary in scoring.summarize_by_category(results).items():
        counts = summary.confusion
        ratios = (counts.precision, counts.recall, counts.f1)
        delays = (summary.median_delay, summary.max_delay)
        score_rows.append(
            [
                category,
                str(summary.run_count),
                *(f"{ratio:.3f}" if summary.fault_count else "-" for ratio in ratios),
                f"{summary.detected_count}/{summary.fault_count}",
                *("-" if delay is None else f"{delay:.10g}" for delay in delays),
                str(summary.false_alarms),
            ]
        )
        matrix_rows += [
            [category, "healthy", f"{counts.true_negatives:,}", f"{counts.false_positives:,}"],
            ["", "root cause", f"{counts.false_negatives:,}", f"{counts.true_positives:,}"],
        ]
    metric_names = [
        "Precision",
        "Recall",
        "F1",
        "Found",
        "Median delay",
        "Worst delay",
        "False alarms",
    ]
    tables = [
        ("Root cause", ["Question", "Runs", *metric_names], score_rows),
        (
            "Confusion matrices, of each node in each snapshot",
            ["Question", "Label", "Predicted healthy", "Predicted root cause"],
            matrix_rows,
        ),
    ]
    return tables if score_rows else []
