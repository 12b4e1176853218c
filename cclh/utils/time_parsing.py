"""Parses the times that users give as options."""

import re
from datetime import datetime, timedelta

from cclh import errors

TIME_HELP = "2027-01-02T03:04:30Z, or a duration before now: 90s, 10m, 1h30m"


def parse_time(option: str, text: str | None, now: datetime) -> datetime | None:
    """Parse `text` as an ISO 8601 time with a time zone, or as a duration before `now`.

    `option` is the flag name for error messages.
    """
    if text is None:
        return None
    text = text.strip()
    duration_match = re.fullmatch(
        r"-?(?:(\d{1,4})d)?(?:(\d{1,5})h)?(?:(\d{1,6})m)?(?:(\d{1,8})s)?( ago)?", text
    )
    if duration_match and any(duration_match.groups()[:4]):
        days, hours, minutes, seconds = (int(number or 0) for number in duration_match.groups()[:4])
        return now - timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    try:
        time = datetime.fromisoformat(text.upper().replace(" UTC", "Z"))
    except ValueError as error:
        raise errors.InputError(f"{option} {text!r} is not a time; write {TIME_HELP}") from error
    if time.tzinfo is None:
        raise errors.InputError(f"{option} {text!r} has no time zone; add Z for UTC, or +02:00")
    return time
