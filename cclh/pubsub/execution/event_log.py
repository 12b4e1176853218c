"""Formats a run as an event log, with one line per event and the messages that it published."""

from collections.abc import Iterator

from cclh.pubsub.execution import executor

_ACTION_TEMPLATES = {
    "loop": "loop",
    "received": "received {topic}={value}",
    "invalid": "received invalid {topic}={value}",
    "lost": "lost input on {topic}",
    "injected": "fault injected",
    "dropped loop": "dropped its loop",
    "delayed loop": "delayed its loop",
    "dropped": "dropped {topic}={value} on arrival",
    "delayed": "delayed {topic}={value} on arrival",
}
_PUBLISH_VERBS = {"sent": "published", "mutated": "published mutated", "dropped": "did not publish"}


def format_event_lines(run: executor.Run) -> Iterator[tuple[str, bool]]:
    """Yield (line, whether the event is abnormal). Watchdog polls without a timeout are omitted."""
    names = [node.name for node in run.graph.nodes]
    time_width, name_width = len(str(run.stop)), max(map(len, names))
    for step in run:
        if step.action != "polled":
            value = step.message.value if step.message else None
            parts = [
                _ACTION_TEMPLATES[step.action].format(topic=step.topic, value=value),
                *(
                    f"{_PUBLISH_VERBS[message.status]} {message.topic}={message.value}"
                    for message in step.published
                ),
            ]
            is_normal = step.action in ("loop", "received") and all(
                message.status == "sent" for message in step.published
            )
            yield (
                f"{step.time:>{time_width}} {names[step.node]:<{name_width}} {'; '.join(parts)}",
                not is_normal,
            )
