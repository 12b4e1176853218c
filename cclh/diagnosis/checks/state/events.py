"""Reads the Events of an object, in either of the API's two formats for repetitions."""

from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from cclh.snapshot.objects.index import ObjectIndex
from cclh.utils.kubernetes_objects import KubernetesObject, list_event_times

_AGGREGATION_PREFIX = "(combined from similar events): "


class Event(NamedTuple):
    reason: str
    message: str
    first_time: datetime
    last_time: datetime
    repeat_count: int = 1
    field_path: str = ""  # such as spec.containers{api}

    def is_about(self, container: str) -> bool:
        """Return whether the Event names `container`, or no container."""
        return not self.field_path or self.field_path.endswith(f"{{{container}}}")


def read_events(index: ObjectIndex, item: KubernetesObject) -> list[Event]:
    """Return the Events of `item`, newest first, without those of earlier objects of its name."""
    uid, events = item["metadata"].get("uid"), []
    for event in index.list_events(item):
        subject = event["involvedObject"]
        if (not uid or subject.get("uid", uid) == uid) and (times := list_event_times(event)):
            events.append(
                Event(
                    event.get("reason", ""),
                    event.get("message", "").removeprefix(_AGGREGATION_PREFIX).strip(),
                    times[0],
                    times[-1],
                    event.get("series", {}).get("count") or event.get("count") or 1,
                    subject.get("fieldPath", ""),
                )
            )
    return sorted(events, key=attrgetter("last_time"), reverse=True)


def find_event(events: Iterable[Event], *reasons: str) -> Event | None:
    """Return the first of `events` that has one of `reasons`."""
    return next((event for event in events if event.reason in reasons), None)
