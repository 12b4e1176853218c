"""Validation rules that span several nodes, or a fault and its graph."""

import difflib
import graphlib
from collections.abc import Collection, Iterator

from cclh.errors import InputError
from cclh.pubsub.graph import schema


class GraphValidationError(InputError):
    """An error at `location` in a graph or fault. The loader converts that to a file and line."""

    def __init__(self, location: schema.Location, reason: str) -> None:
        super().__init__(reason)
        self.location = location


def validate_graph(graph: schema.Graph) -> None:
    """Reject duplicate names, subscriptions and publishers, and cycles with zero delay."""
    names: set[str] = set()
    publishers: dict[str, str] = {}
    for index, node in enumerate(graph.nodes):
        if node.name in names:
            raise GraphValidationError(("nodes", index, "name"), f"duplicate node name {node.name}")
        names.add(node.name)
        topics: set[str] = set()
        for subscription_index, subscription in enumerate(node.subscribe):
            if subscription.topic in topics:
                reason = f"{node.name} subscribes to {subscription.topic} twice"
                raise GraphValidationError(
                    ("nodes", index, "subscribe", subscription_index, "topic"), reason
                )
            topics.add(subscription.topic)
        for location, entry in node.iter_publications():
            if (owner := publishers.setdefault(entry.topic, node.name)) != node.name:
                reason = f"{owner} publishes {entry.topic} already, and a topic has one publisher"
                raise GraphValidationError(("nodes", index, *location, "topic"), reason)
    _reject_zero_delay_cycles(graph)


def _reject_zero_delay_cycles(graph: schema.Graph) -> None:
    """Reject callback cycles whose delay is always zero: simulated time would not advance."""
    # Vertices are callbacks, keyed by location, and messages, keyed by topic and value range.
    predecessors: dict[schema.Location, list[schema.Location]] = {}
    messages: dict[tuple[str, int, int], None] = {}
    for index, node in enumerate(graph.nodes):
        for location, entry in node.iter_publications():
            if entry.delay_range == (0, 0) and location[0] == "subscribe":
                message = (entry.topic, *entry.value_range)
                predecessors.setdefault(message, []).append((index, *location[:3]))
                messages[message] = None
    subscription_indices = [
        {subscription.topic: n for n, subscription in enumerate(node.subscribe)}
        for node in graph.nodes
    ]
    for topic, low, high in messages:
        for index, subscription in graph.subscribers.get(topic, ()):
            valid_min, valid_max = subscription.valid_range
            subscription_index = subscription_indices[index][topic]
            for key, is_reachable in (
                ("nominal_callback", low <= valid_max and high >= valid_min),
                ("invalid_input_callback", low < valid_min or high > valid_max),
            ):
                if is_reachable:
                    callback = (index, "subscribe", subscription_index, key)
                    predecessors.setdefault(callback, []).append((topic, low, high))
    try:
        graphlib.TopologicalSorter(predecessors).prepare()
    except graphlib.CycleError as error:
        cycle = [vertex for vertex in error.args[1][1:] if vertex not in messages]
        names = [graph.nodes[callback[0]].name for callback in cycle]
        route = " -> ".join([*names[:10], *["..."] * (len(names) > 10), names[0]])
        raise GraphValidationError(
            ("nodes", *cycle[0]),
            f"{route} is a cycle with zero delay, so time cannot advance; "
            "give one of its publish entries a delay_range such as [1, 1]",
        ) from None


def validate_fault(fault: schema.Fault, graph: schema.Graph) -> None:
    """Reject a `fault` that has no effect or targets a node, loop or topic not in `graph`."""
    name = fault.inject_to
    if name not in graph.indices:
        raise GraphValidationError(
            ("inject_to",), f"the graph has no node {name}{suggest_spelling(name, graph.indices)}"
        )
    if not fault.kinds:
        raise GraphValidationError(
            (), "set one of crash: true, affect_loop, affect_receive and affect_publish"
        )
    for error in _find_missing_targets(fault, graph.nodes[graph.indices[name]]):
        raise error


def list_warnings(graph: schema.Graph) -> Iterator[str]:
    """Yield warnings about valid definitions that are probably typing errors."""
    for topic in graph.subscribers:
        if topic not in graph.publishers:
            yield f"No node publishes {topic}{suggest_spelling(topic, graph.publishers)}"
    for node in graph.nodes:
        faults = dict.fromkeys(callback.fault for _, callback in node.iter_callbacks())
        for fault in filter(None, faults):
            for error in _find_missing_targets(fault, node):
                yield f"A callback's fault has no effect: {error}"


def _find_missing_targets(
    fault: schema.Effects, node: schema.Node
) -> Iterator[GraphValidationError]:
    """Yield an error for each loop or topic that `fault` targets and `node` does not have."""
    if fault.affect_loop and not node.loop:
        yield GraphValidationError(("affect_loop",), f"{node.name} has no loop")
    for key, effect, verb, topics in (
        ("affect_receive", fault.affect_receive, "subscribe to", [s.topic for s in node.subscribe]),
        ("affect_publish", fault.affect_publish, "publish", node.published_topics),
    ):
        if effect and effect.topic not in topics:
            suggestion = suggest_spelling(effect.topic, topics)
            reason = f"{node.name} does not {verb} {effect.topic}{suggestion}"
            yield GraphValidationError((key, "topic"), reason)


def suggest_spelling(text: str, valid_names: Collection[str]) -> str:
    """Return a message suffix with the closest of `valid_names` to `text`, or "" if none."""
    spellings = {name.lower(): name for name in valid_names}
    matches = difflib.get_close_matches(text.lower(), spellings, 1)
    return f"; did you mean {spellings[matches[0]]}?" if matches else ""
