"""Converts counters to rates, and combines the series of each entity and metric."""

import polars as pl

from cclh.api.enums import MetricFamily, TableName
from cclh.collectors.metrics.exporter_discovery import EXPORT_INTERVAL_SECONDS
from cclh.importing.metrics.terms import Role
from cclh.snapshot import tables

TERM_SCHEMA = pl.Schema(
    {
        "series": pl.Int64(),
        "output": pl.Int64(),  # the index of the entity, peer and metric
        "part": pl.Int64(),  # series with the same part are duplicates of one measurement
        "role": pl.Enum(Role),
        "scale": tables.NUMBER,
        "bound": tables.NUMBER,  # the upper bound of a histogram bucket
    }
)
OUTPUT_SCHEMA = pl.Schema(
    dict.fromkeys(("entity", "peer", "family", "metric"), tables.TEXT)
    | {"is_complement": pl.Boolean()}
)
_QUANTILE = 0.95  # derived: that of the catalog's queries
# A guess. A gauge decreases about as often as it increases, and a counter only at a restart.
_MAX_DECREASES_PER_INCREASE = 0.5
_MICROSECONDS_PER_SECOND = 1_000_000
_TIME, _VALUE = pl.col("time"), pl.col("value")
_IS_SAME_SERIES = pl.col("series") == pl.col("series").shift()


def convert_counters(samples: pl.DataFrame, counters: pl.DataFrame) -> pl.DataFrame:
    """Replace the values of `counters` (series, name) by their increase per second.

    `samples` are sorted by series and time, which is in microseconds.
    """
    rows = samples.join(counters, on="series", maintain_order="left").with_columns(
        increase=pl.when(_IS_SAME_SERIES).then(_VALUE.diff()),
        interval=pl.when(_IS_SAME_SERIES).then(_TIME.diff()),
    )
    increase = pl.col("increase")
    # A query with a step below the scrape interval repeats each value. The rate spans the repeats
    # of the metric's most active series, or it would alternate between 0 and a multiple.
    # A series with one sample gives NaN.
    repeat_count = (pl.col("step_count") / pl.col("increase_count")).fill_nan(None).min().round()
    max_lag = EXPORT_INTERVAL_SECONDS * _MICROSECONDS_PER_SECOND // pl.col("interval").median()
    lags = (
        rows.group_by("name", "series")
        .agg(
            step_count=increase.count(),
            increase_count=(increase > 0).sum(),
            decrease_count=(increase < 0).sum(),
            interval=pl.col("interval").median(),
        )
        .group_by("name")
        .agg(
            lag=pl.min_horizontal(repeat_count, max_lag).fill_null(1).clip(1).cast(pl.Int64),
            is_counter=pl.col("decrease_count").sum()
            <= _MAX_DECREASES_PER_INCREASE * pl.col("increase_count").sum() + pl.len(),
        )
        .filter("is_counter")
    )
    rows = rows.join(lags, on="name", maintain_order="left")
    previous = (pl.int_range(pl.len()) - pl.col("lag")).clip(0)
    is_valid = (pl.col("series") == pl.col("series").gather(previous)) & (
        pl.int_range(pl.len()) >= pl.col("lag")
    )
    rate = (_VALUE - _VALUE.gather(previous)) / (_TIME - _TIME.gather(previous))
    # The rate across a reset is unknown.
    rates = rows.select(
        "series", "time", value=pl.when(is_valid).then(rate * _MICROSECONDS_PER_SECOND)
    ).filter(_VALUE >= 0)
    gauges = samples.join(rows.select("series").unique(), on="series", how="anti")
    return pl.concat([gauges, rates]).sort("series", "time")


def combine_series(
    samples: pl.DataFrame, terms: pl.DataFrame, outputs: pl.DataFrame
) -> pl.DataFrame:
    """Return the `metrics` table, for `terms` in TERM_SCHEMA and `outputs` in OUTPUT_SCHEMA."""
    steps = (
        samples.select("series", step=pl.when(_IS_SAME_SERIES).then(_TIME.diff()))
        .group_by("series")
        .agg(pl.col("step").median())
    )
    terms = terms.join(steps, on="series").with_columns(
        pl.col("step").median().over("output").fill_null(1)
    )
    # The containers of a pod are scraped at different moments, so they are added by step.
    origin, step = _TIME.min().over("output"), pl.col("step")
    rows = (
        terms.lazy()
        .join(samples.lazy(), on="series")
        .with_columns(time=origin + (((_TIME - origin) / step).round() * step).cast(pl.Int64))
        .group_by("output", "time", "role", "bound", "scale", "part")
        .agg(_VALUE.max())
        .collect()
    )
    is_bucket = pl.col("role") == Role.BUCKET
    values = pl.concat(
        [_compute_values(rows.remove(is_bucket)), _compute_quantiles(rows.filter(is_bucket))]
    )
    table = (
        values.join(outputs.with_row_index("output").cast({"output": pl.Int64}), on="output")
        .with_columns(
            value=pl.when("is_complement").then((1 - _VALUE).clip(0)).otherwise(_VALUE),
            container=pl.lit(None, tables.TEXT),
        )
        .filter(_VALUE.is_finite())
        .cast({"time": tables.TIME})
        .select(*tables.LAYOUTS[TableName.METRICS].schema)
    )
    return _prepend_zero_errors(table).sort("entity", "metric", "peer", "time")


def _compute_values(rows: pl.DataFrame) -> pl.DataFrame:
    def select_role(role: Role) -> pl.Expr:
        return pl.when(pl.col("role") == role).then(_VALUE * pl.col("scale"))

    numerator, denominator = pl.col("numerator"), pl.col("denominator")
    return (
        rows.group_by("output", "time")
        .agg(
            addend_count=select_role(Role.SUM).count(),
            total=select_role(Role.SUM).sum(),
            mean=select_role(Role.MEAN).mean(),
            numerator=select_role(Role.NUMERATOR).sum(),
            denominator=select_role(Role.DENOMINATOR).sum(),
        )
        .select(
            "output",
            "time",
            value=pl.coalesce(
                pl.when(pl.col("addend_count") > 0).then("total"), "mean", numerator / denominator
            ),
        )
    )


def _compute_quantiles(rows: pl.DataFrame) -> pl.DataFrame:
    """Interpolate within the bucket that holds the quantile, as `histogram_quantile` does."""
    keys, bound = ("output", "time"), pl.col("bound")
    lower_bound, lower_count = pl.col("lower_bound"), pl.col("lower_count")
    fraction = (pl.col("rank") - lower_count) / (_VALUE - lower_count)
    is_same_histogram = pl.all_horizontal(pl.col(key) == pl.col(key).shift() for key in keys)
    return (
        rows.group_by(*keys, bound * pl.col("scale"))
        .agg(_VALUE.sum())
        .sort(*keys, "bound")
        .with_columns(
            rank=_QUANTILE * _VALUE.max().over(keys),
            lower_bound=pl.when(is_same_histogram).then(bound.shift()).otherwise(0),
            lower_count=pl.when(is_same_histogram).then(_VALUE.shift()).otherwise(0),
        )
        .filter(pl.col("rank") <= _VALUE, _VALUE > 0)
        .unique(keys, keep="first")
        .select(
            *keys,
            value=pl.when(bound.is_finite())
            .then(lower_bound + (bound - lower_bound) * fraction)
            .otherwise(lower_bound),
        )
    )


def _prepend_zero_errors(table: pl.DataFrame) -> pl.DataFrame:
    """Give each series of errors a baseline: it does not exist before the first failure."""
    first_rows = (
        table.filter(family=MetricFamily.ERRORS.value)
        .group_by("entity", "peer", "family", "metric", "container")
        .agg(first_time=_TIME.min())
    )
    # One series of each entity gives the times, so that the zeros have a regular step.
    times = table.filter(pl.col("entity").is_in(first_rows["entity"].implode()))
    longest_series = (
        times.group_by("entity", "peer", "metric")
        .agg(_TIME.min(), pl.len())
        .sort("time", "len", "metric", "peer")
        .unique("entity", keep="first")
    )
    times = times.join(longest_series, ["entity", "peer", "metric"], "semi", nulls_equal=True)
    # A rate starts one sample after a gauge, which is no gap.
    times = times.sort("time").select("entity", "time", next_time=_TIME.shift(-1).over("entity"))
    zeros = first_rows.join(times, on="entity").filter(pl.col("next_time") < pl.col("first_time"))
    return pl.concat([table, zeros.with_columns(value=0.0).select(table.columns)])
