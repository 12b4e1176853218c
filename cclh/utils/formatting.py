"""Formats numbers, durations and times for display."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

# Derived: the smallest value that rounds to 1 at three significant digits.
_ROUNDS_TO_ONE = 0.9995
# (minimum duration in seconds, seconds per unit, symbol). The minimums are guesses.
_TIME_UNITS = ((7200, 3600, "h"), (120, 60, "min"), (_ROUNDS_TO_ONE, 1, "s"))
MAX_LISTED_NAMES = 3  # a guess that keeps a message short


def format_number(value: float) -> str:
    """Format `value` with three significant digits and an SI prefix: `1.23k`."""
    for scale, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= scale * _ROUNDS_TO_ONE:
            return f"{value / scale:.3g}{prefix}"
    return f"{value:.3g}"


def format_percentage(value: float) -> str:
    """Format the fraction `value` as a percentage with three significant digits."""
    return f"{_round_to_digits(value * 100, 3):g}%"


def format_duration(seconds: float) -> str:
    """Format `seconds` in ms, s, min or h, depending on its magnitude."""
    for min_seconds, scale, unit in _TIME_UNITS:
        if abs(seconds) >= min_seconds:
            digits = 2 if scale > 1 and seconds < 99 * scale else 3
            return f"{_round_to_digits(seconds / scale, digits):g} {unit}"
    return f"{seconds * 1000:.3g} ms" if seconds else "0"


def _round_to_digits(value: float, digit_count: int) -> float:
    """Round to significant digits. The format `.3g` alone would print 1200 as `1.2e+03`."""
    return float(f"{value:.{digit_count}g}")


def format_clock_time(time: datetime) -> str:
    """Format `time` as HH:MM:SS in UTC."""
    return time.astimezone(UTC).time().isoformat("seconds")


def format_onset_offset(time: datetime, onset: datetime | None) -> str:
    """Format `time - onset` with a sign. Returns "" if it rounds to 0 s or `onset` is None."""
    if onset is None or not (seconds := round((time - onset).total_seconds())):
        return ""
    return ("+" if seconds > 0 else "\N{MINUS SIGN}") + format_duration(abs(seconds))


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural: `1 pod`, `1,200 pods`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_names(names: Sequence[str], max_count: int = MAX_LISTED_NAMES) -> str:
    """Join the first `max_count` of `names`, and count the others: `a, b, c and 2 more`."""
    if len(names) > max_count:
        names = [*names[:max_count], f"{len(names) - max_count:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def format_names(names: Iterable[str]) -> str:
    """Format the first of the sorted `names`, and count the others: `a, b, c and 2 more`."""
    ordered = sorted(names)
    return join_names(ordered) if len(ordered) > MAX_LISTED_NAMES else ", ".join(ordered)


def format_timestamp(time: datetime) -> str:
    """Format `time` as a date and time in UTC."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def format_probability(probability: float) -> str:
    """Format `probability` as a whole percentage, with `<1%` and `>99%` at the extremes."""
    if probability < 0.01:
        return "<1%"
    return ">99%" if probability > 0.99 else f"{probability:.0%}"
