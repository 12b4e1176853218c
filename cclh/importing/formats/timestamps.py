"""Parses the timestamps in exported text to Unix nanoseconds. A time without a zone is in UTC."""

import polars as pl

from cclh.snapshot import csv_cells

_RFC_3339 = "%Y-%m-%dT%H:%M:%S%.f%#z"
_DATE_TIME = r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?: ?(?:Z|UTC|[+-]\d\d:?\d\d)\b)?"
# A guess: a time later in the line belongs to the message, such as an expiry date.
_LINE_START = r"^.{0,60}?"
_TIME_KEY = r'(?:"@?(?:t|ts|time|timestamp|asctime|\$date)": ?|\b(?:t|ts|time|timestamp)=)"?'
_OTHER_FORMATS = {
    r"\[(\d\d/\w{3}/\d{4}:\d\d:\d\d:\d\d [+-]\d{4})\]": "%d/%b/%Y:%H:%M:%S %z",  # access logs
    r"^\d+:\w (\d\d \w{3} \d{4} \d\d:\d\d:\d\d\.\d+)": "%d %b %Y %H:%M:%S%.f",  # Redis
}
# Derived: since September 2001, Unix time has 10 digits in seconds and 19 in nanoseconds.
_EPOCH_TIME = r"^([1-8]\d{9}(?:\d{3}){0,3})(?:\.(\d*))?$"
_NANOSECOND_DIGITS = 19


def parse_date_times(texts: pl.Series) -> pl.Series:
    """Parse ISO 8601 times, with null for invalid ones."""
    # Runtimes write RFC 3339, which needs none of the rewriting of the general parser.
    times = texts.str.to_datetime(_RFC_3339, time_unit="us", time_zone="UTC", strict=False)
    if times.null_count() > texts.null_count():
        texts = texts.str.replace_all("/", "-").str.replace(" ([Z+-])", "$1")
        times = csv_cells.parse_timestamps(texts)
    return _convert_to_nanoseconds(times)


def parse_epoch_times(texts: pl.Series) -> pl.Series:
    """Parse Unix times in seconds, milliseconds, microseconds or nanoseconds, by their length."""
    whole, fraction = texts.str.extract_groups(_EPOCH_TIME).struct.unnest()
    digits = (whole + fraction.fill_null("")).str.pad_end(_NANOSECOND_DIGITS, "0")
    return digits.str.head(_NANOSECOND_DIGITS).cast(pl.Int64, strict=False)


def extract_line_times(lines: pl.Series) -> pl.Series:
    """Return the time that the application wrote in each of `lines`, or null."""
    keyed_times = lines.str.extract(f"{_TIME_KEY}({_DATE_TIME})")
    times = parse_date_times(
        keyed_times.fill_null(lines.str.extract(f"{_LINE_START}({_DATE_TIME})"))
    )
    if times.has_nulls():
        times = times.fill_null(parse_epoch_times(lines.str.extract(rf"{_TIME_KEY}([\d.]+)")))
    for pattern, time_format in _OTHER_FORMATS.items():
        if times.has_nulls():
            other_times = lines.str.extract(pattern).str.to_datetime(
                time_format, time_unit="us", time_zone="UTC", strict=False
            )
            times = times.fill_null(_convert_to_nanoseconds(other_times))
    return times


def _convert_to_nanoseconds(times: pl.Series) -> pl.Series:
    """Return the microsecond `times` as nanoseconds, with null for those that would overflow."""
    microseconds = pl.first().to_physical()
    is_valid = microseconds.is_between(1, 2**63 // 1000)
    return times.to_frame().select(pl.when(is_valid).then(microseconds * 1000)).to_series()
