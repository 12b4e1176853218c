"""The time range of a snapshot."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Period:
    """The time range from `start` to `end`, and the incident's `onset` if it is known."""

    start: datetime
    onset: datetime | None
    end: datetime

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()

    def is_in_range(self, time: datetime | None) -> bool:
        """Return whether `time` is set and lies between `start` and `end`, inclusive."""
        return time is not None and self.start <= time <= self.end

    def split_evenly(self, count: int) -> list[Period]:
        """Return `count` consecutive periods of equal length that cover this one."""
        slice_duration = (self.end - self.start) / count
        boundaries = [self.start + slice_duration * index for index in range(count)] + [self.end]
        return [Period(boundaries[index], None, boundaries[index + 1]) for index in range(count)]
