"""Parses the response to a Prometheus range query.

Samples make up nearly all of a response. They are extracted with a regular expression and parsed as
one list of numbers, which takes a fraction of the time and memory of one Python list per sample.
"""

import re

import numpy as np
import polars as pl
from pydantic_core import from_json

from cclh.snapshot import tables

Labels = dict[str, str]
Matrix = tuple[list[Labels], pl.DataFrame]

# Cannot match inside a label value, where the quotes would be escaped.
_SAMPLES_PATTERN = re.compile(rb'"values":\s*\[\s*(\[[^:]*\])\s*\]')


def parse_matrix(response_body: bytes) -> Matrix:
    """Return the labels of each series, and a table of samples (series, time, value).

    The `series` column is an index into the labels. Values may be NaN or infinite.
    """
    parts = _SAMPLES_PATTERN.split(response_body)
    series_list = from_json(b'"values":true'.join(parts[::2]))["data"]["result"]
    labels = [get_series_labels(series) for series in series_list if series.get("values") is True]
    sample_lists = parts[1::2]
    text = b",".join(sample_lists).translate(None, b'[]" \t\r\n')
    numbers = np.empty(0)
    if text:
        numbers = pl.read_csv(
            text, has_header=False, separator=";", eol_char=",", schema={"number": pl.Float64}
        )["number"].to_numpy()
    seconds, values = np.reshape(numbers, (-1, 2)).T
    sample_counts = [samples.count(b"[") for samples in sample_lists]
    return labels, pl.DataFrame(
        {
            "series": np.arange(len(labels)).repeat(sample_counts),
            "time": pl.Series((seconds * 1e6).round()).cast(pl.Int64).cast(tables.TIME),
            "value": values,
        }
    )


def get_series_labels(series: dict[str, Labels]) -> Labels:
    return {name: str(value) for name, value in series["metric"].items()}
