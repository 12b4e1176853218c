"""Parses the replies of Prometheus to range queries."""

from pathlib import Path

import polars as pl

from cclh.collectors.core.prometheus_matrix import parse_matrix
from cclh.importing.exported_data import ExportedData, Series, UnsupportedContentError
from cclh.importing.metrics import families

_COUNTER_SUFFIXES = ("_total", "_count", "_sum", "_bucket")  # from the OpenMetrics naming rules
_PAGE_BYTES = 4096  # derived: the kernel accounts memory in pages of this size, or a multiple


def add_range_reply(data: ExportedData, path: Path, result: bytes, reply_index: int) -> None:
    """Add the series in `result`, the `data.result` array of the reply at `reply_index` in `path`.

    `rate` and aggregations drop `__name__`. So a series that has it is raw, and one that lacks it
    is named after its file.
    """
    series_labels, samples = parse_matrix(b'{"data":{"result":%b}}' % result)
    if not series_labels:
        raise UnsupportedContentError(
            "the Prometheus reply has no series over time; use /api/v1/query_range"
        )
    query_name = path.name.partition(".")[0] + (f"_{reply_index + 1}" if reply_index else "")
    if not families.infer_family(query_name, series_labels[0]) and _is_memory_usage(
        samples["value"]
    ):
        query_name += "_memory_bytes"
    series = []
    for labels in series_labels:
        if name := labels.pop("__name__", None):
            series.append(Series(name, labels, is_counter=name.endswith(_COUNTER_SUFFIXES)))
        else:
            is_bucket = "le" in labels and not query_name.endswith("_bucket")
            series.append(Series(query_name + "_bucket" * is_bucket, labels))
    data.add_samples(series, samples)


def _is_memory_usage(values: pl.Series) -> bool:
    values = values.drop_nans()
    return (values % _PAGE_BYTES == 0).all() and (values > 0).any()
