"""Tests of the formatting of numbers."""

import pytest

from cclh.utils.formatting import format_duration, format_percentage


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0.0123, "12.3 ms"), (90, "90 s"), (150, "2.5 min"), (7200, "2 h"), (60 * 86400, "1440 h")],
)
def test_duration_has_no_exponent(seconds, expected):
    assert format_duration(seconds) == expected


def test_percentage_has_no_exponent():
    assert (format_percentage(0.12345), format_percentage(12.345)) == ("12.3%", "1230%")
