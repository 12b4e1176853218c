"""Tests of card number masking."""

import polars as pl
import pytest

from cclh.collectors.logs import normalization
from cclh.utils import masking


@pytest.mark.parametrize(
    "number",
    ["4111111111111111", "5555 5555 5555 4444", "3782-822463-10005", "6011111111111117"],
)
def test_card_numbers_are_masked(number):
    lines = pl.Series([f"charge {number} declined", f"GET /pay?n={number}&x=1"])
    expected = ["charge [masked] declined", "GET /pay?n=[masked]&x=1"]
    assert masking.mask_series(lines).to_list() == expected


def test_record_with_a_masked_number_is_still_flattened():
    rows = [(0, "a", "stdout", '{"level":"warn","msg":"declined","pan":4111111111111111,"n":1}')]
    logs = normalization.build_log_table([normalization.build_raw_log_frame(rows)], 10, [])
    assert logs["line"].to_list() == ["WARN declined pan=[masked] n=1"]
