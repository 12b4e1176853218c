"""The paper preset's inputs (section IV-B1): one system's metrics, status codes and templates.

Columns are selected by the names in the model's `Vocabulary`.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import polars as pl
import pydantic

from cclh.api.enums import EntityKind
from cclh.features.analysis.pipeline import Analysis
from cclh.features.analysis.pooling import apply_signed_log
from cclh.features.inputs.schema import Inputs, Modality
from cclh.features.signals.log_templates import (
    MAX_DISTINCT_LINES,
    has_unspaced_text,
    mask_lines,
    match_templates,
    mine_templates,
)
from cclh.features.signals.time_grid import TimeGrid
from cclh.hypergraph.builder import EdgeType
from cclh.snapshot.tables import Snapshot
from cclh.utils.arrays import Floats, Ints

# Trained models depend on this window length.
WINDOW_SECONDS = 30.0
# Guesses that bound the sequence length, and the width of each modality.
MAX_WINDOWS = 60
MAX_NAMES = 512


class Vocabulary(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The names of a model's input columns, in order. It is stored in the model file."""

    metrics: tuple[str, ...] = ()
    statuses: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()
    # Lines must be masked as they were when `templates` were mined. See `mask_lines`.
    splits_unspaced_text: bool = pydantic.Field(default=False, exclude_if=lambda value: not value)

    @property
    def widths(self) -> dict[str, tuple[int, int]]:
        """The sequence and summary widths by modality. One without names has a column of zeros."""
        return {
            "metrics": (max(len(self.metrics), 1), 0),
            "spans": (len(self.statuses) + 1, 0),
            "logs": (max(len(self.templates), 1), 0),
        }


def build_vocabulary(snapshots: Iterable[Snapshot]) -> Vocabulary:
    """Select the metrics, span statuses and log templates that occur in the most `snapshots`."""
    metric_counts: Counter[str] = Counter()
    status_counts: Counter[str] = Counter()
    line_counts: Counter[str] = Counter()
    splits_unspaced_text = False
    for snapshot in snapshots:
        metric_counts.update(_get_metric_names(snapshot.metrics).unique())
        status_counts.update(_get_statuses(snapshot.spans).unique())
        line_counts.update(mask_lines(snapshot.logs["line"]).unique().sort())
        splits_unspaced_text |= has_unspaced_text(snapshot.logs["line"])
    frequent_lines = dict(line_counts.most_common(MAX_DISTINCT_LINES))
    lines = [line for line in line_counts if line in frequent_lines]  # Drain depends on the order
    template_indices, template_texts = mine_templates(pl.Series(lines, dtype=pl.String))
    template_counts: Counter[str] = Counter()
    for line, index in zip(lines, template_indices, strict=True):
        template_counts[template_texts[index]] += line_counts[line]

    def select_frequent_names(counts: Counter[str]) -> tuple[str, ...]:
        return tuple(sorted(sorted(counts, key=lambda name: (-counts[name], name))[:MAX_NAMES]))

    return Vocabulary(
        metrics=select_frequent_names(metric_counts),
        statuses=select_frequent_names(status_counts),
        templates=select_frequent_names(template_counts),
        splits_unspaced_text=splits_unspaced_text,
    )


def build_paper_inputs(analysis: Analysis, vocabulary: Vocabulary) -> Inputs:
    """Return metric means, span durations, and status and template counts for each window."""
    snapshot, vertices, widths = analysis.signals.snapshot, analysis.vertices, vocabulary.widths
    failure_seconds = (snapshot.end - analysis.onset).total_seconds()
    window_count = int(np.clip(np.ceil(failure_seconds / WINDOW_SECONDS), 1, MAX_WINDOWS))
    grid = TimeGrid(analysis.onset, WINDOW_SECONDS, window_count, WINDOW_SECONDS)
    is_replica = vertices.group != np.arange(len(vertices))

    def sum_by_window(
        table: pl.DataFrame, column: Ints, width: int, values: Floats | None = None
    ) -> Floats:
        """Return `[vertex_count, window_count, width]`. A workload's rows count for its pods."""
        owner = vertices.find_indices(table["entity" if "entity" in table.columns else "instance"])
        bins = grid.bin_timestamps(table["time"])
        weights = np.ones(len(bins)) if values is None else values
        is_valid = (owner >= 0) & (bins >= 0) & (column >= 0) & np.isfinite(weights)
        rows = (owner * width + column)[is_valid]
        sums = grid.sum_by_bin(rows, bins[is_valid], len(vertices) * width, weights[is_valid])
        sums = sums.reshape(len(vertices), width, window_count).transpose(0, 2, 1)
        sums[is_replica] += sums[vertices.group[is_replica]]
        return sums

    def average_by_window(table: pl.DataFrame, column: Ints, width: int, values: Floats) -> Floats:
        counts = sum_by_window(table, column, width, values * 0 + 1)  # skips non-finite values
        return sum_by_window(table, column, width, values) / np.maximum(counts, 1)

    metrics, spans, logs = snapshot.metrics, snapshot.spans, snapshot.logs
    metric = _find_columns(_get_metric_names(metrics), vocabulary.metrics)
    status = _find_columns(_get_statuses(spans), vocabulary.statuses)
    masked_lines = mask_lines(logs["line"], vocabulary.splits_unspaced_text)
    template = match_templates(masked_lines, vocabulary.templates)
    metric_values, milliseconds = metrics["value"].to_numpy(), spans["duration"].to_numpy() * 1000
    sequences = {
        "metrics": average_by_window(metrics, metric, widths["metrics"][0], metric_values),
        "spans": np.dstack(
            [
                average_by_window(spans, np.zeros(spans.height, dtype=int), 1, milliseconds),
                sum_by_window(spans, status, widths["spans"][0])[:, :, :-1],
            ]
        ),
        "logs": sum_by_window(logs, template, widths["logs"][0]),
    }

    # The paper has no workload vertices, so remove them and the call hyperedges to them.
    is_workload, incidence = (
        vertices.has_kind(EntityKind.WORKLOAD),
        analysis.signals.graph.build_incidence(),
    )
    is_workload_member = is_workload[incidence.vertex]
    is_workload_callee = is_workload_member & incidence.is_hub & (incidence.type == EdgeType.CALL)
    is_retained = ~is_workload_member & ~np.isin(incidence.edge, incidence.edge[is_workload_callee])
    no_features = np.empty((len(vertices), 0), dtype=np.float32)
    return Inputs(
        modalities={
            name: Modality(apply_signed_log(sequence).astype(np.float32), no_features, ~is_workload)
            for name, sequence in sequences.items()
        },
        vertex_features=no_features,
        neighbor_features=no_features,
        is_workload=is_workload,
        incidence=incidence.select_rows(is_retained),
        group=vertices.group,
    )


def _get_metric_names(metrics: pl.DataFrame) -> pl.Series:
    suffix = pl.when(pl.col("peer").is_null()).then(pl.lit("")).otherwise(pl.lit(" on calls"))
    return metrics.select(pl.col("metric") + suffix).to_series()


def _get_statuses(spans: pl.DataFrame) -> pl.Series:
    default = pl.when(pl.col("error")).then(pl.lit("error")).otherwise(pl.lit("unset"))
    return spans.select(pl.col("status").fill_null(default)).to_series()


def _find_columns(names: pl.Series, column_names: tuple[str, ...]) -> Ints:
    """Return the index of each of `names` in `column_names`, or -1."""
    columns = names.cast(pl.Enum(column_names), strict=False)
    return columns.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
