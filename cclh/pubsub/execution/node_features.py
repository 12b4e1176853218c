"""Computes node features from steps. Each executed loop or delivery produces one output row."""

from collections.abc import Iterable, Iterator

from cclh.pubsub import constants
from cclh.pubsub.execution import executor
from cclh.pubsub.graph import schema


def build_initial_features(graph: schema.Graph) -> list[list[int]]:
    """Return each node's features before the first event."""
    return [
        [
            len(node.subscribe),
            len(list(node.iter_publications())),
            node.loop.period if node.loop else 0,
        ]
        + [0] * (constants.FEATURE_COUNT - constants.LAST_EVENT_TIME)
        for node in graph.nodes
    ]


def iter_feature_updates(
    graph: schema.Graph, steps: Iterable[executor.Step]
) -> Iterator[tuple[int, list[int], bool]]:
    """Yield (node index, its features, whether to emit a row) for each step that changes a node.

    The feature list is updated in place, so callers must copy it to store it.
    """
    current = build_initial_features(graph)
    for time, node, action, _, _, published in steps:
        values = current[node]
        if action == "received" or action == "invalid":
            values[constants.LAST_EVENT_TIME], values[constants.LAST_EVENT_KIND] = (
                time,
                constants.DELIVERY_EVENT,
            )
            values[constants.LAST_CALLBACK_KIND] = (
                constants.NOMINAL_CALLBACK if action == "received" else constants.INVALID_CALLBACK
            )
            values[constants.RECEIVED_COUNT] += 1
        elif action == "loop":
            values[constants.LAST_EVENT_TIME], values[constants.LAST_EVENT_KIND] = (
                time,
                constants.LOOP_EVENT,
            )
            values[constants.LOOP_COUNT] += 1
        elif not published:
            continue
        for message in published:
            values[constants.PUBLISHED_COUNT] += message.status != "dropped"
        yield node, values, action != "lost"
