"""Generates random graphs that run without errors, and faults that are valid for a graph."""

import itertools
import math
import random
from dataclasses import dataclass
from typing import Any

from cclh.errors import InputError
from cclh.pubsub.graph import schema

FAULT_KINDS = (
    "crash", "drop_loop", "delay_loop",
    "drop_receive", "delay_receive", "drop_publish", "mutate_publish",
)  # fmt: skip

# All constants below are guesses. Changing one changes the training set of the shipped detector.
# Ranges are inclusive, and a value that a tuple repeats is drawn more often.

# Topology
_SOURCE_FRACTION_RANGE = (0.15, 0.3)
_EXTRA_INPUT_COUNTS = (0, 0, 1, 1, 2, 3)
_RECENT_TOPIC_COUNT = 40  # extra inputs come from this many most recently added topics
_FIRST_SINK_POSITION = 0.6  # as a fraction of the topological order
_SINK_PROBABILITY = 0.15
_RELAY_PROBABILITY = 0.45
_FEEDBACK_PROBABILITY = 0.08  # of a subscription to any topic, which may close a cycle

# Timing and values
_PERIODS = (3, 4, 5, 5, 8, 10, 10, 10, 12, 15, 20, 20, 25, 30)
_MIN_DELAY_RANGE = _DELAY_JITTER_RANGE = (0, 2)
_VALUE_STEP, _VALUE_STEP_COUNT_RANGE = 10, (0, 20)  # their product is a topic's lowest value
_VALUE_RANGE_WIDTHS = (10, 50)
_INVALID_VALUE_COUNT = 10
_WATCHDOG_PROBABILITY = 0.9
_WATCHDOG_PERIODS_RANGE = (1.2, 2.5)

# The probability that a node propagates a fault: a relay's invalid input, and the loss or the
# invalid value of an input that triggers no publication.
_RELAY_PROPAGATION_PROBABILITY = 0.8
_LOST_INPUT_PROPAGATION_PROBABILITY = 0.75
_INVALID_INPUT_PROPAGATION_PROBABILITY = 0.7

# Faults
_INJECTION_TIME = 300
_DELAY_PERIODS_RANGE = (2, 5)
_MUTATION_OFFSET_RANGE = (1, 100)  # above the highest valid value
_FALLBACK_PERIOD = 10


@dataclass(frozen=True)
class _Topic:
    """The value range and timing of a topic in a run without faults."""

    topic: str
    values: tuple[int, int]
    period: int
    max_latency: int  # from the originating loop iteration to delivery

    def make_callback(self, delays: tuple[int, int], *, valid: bool = True) -> dict[str, Any]:
        values = (
            self.values if valid else (self.values[1] + 1, self.values[1] + _INVALID_VALUE_COUNT)
        )
        return {"publish": [{"topic": self.topic, "value_range": values, "delay_range": delays}]}


def generate_graph(node_count: int = 45, seed: int = 0) -> schema.Graph:
    """Return a random graph of `node_count` nodes.

    Source nodes feed relay nodes, which publish once per input message, and fusion nodes, which
    publish from a loop. Most nodes propagate invalid or missing input, and some tolerate it. A few
    subscribe to downstream nodes.
    """
    if not 2 <= node_count <= schema.MAX_NODES:
        raise InputError(f"a random graph has 2 to {schema.MAX_NODES:,} nodes, not {node_count}")
    rng = random.Random(seed)
    source_count = max(1, round(node_count * rng.uniform(*_SOURCE_FRACTION_RANGE)))
    names = [f"node{index:0{len(str(node_count))}}" for index in range(1, node_count + 1)]
    # Shuffle, so that neither name nor index correlates with the topological position.
    rng.shuffle(names)
    definitions: list[dict[str, Any]] = []
    topics: list[_Topic] = []
    unsubscribed: list[_Topic] = []
    for index, name in enumerate(names):
        inputs = []
        if index >= source_count:
            required_count = math.ceil(len(unsubscribed) / (node_count - index))
            inputs = [
                unsubscribed.pop(rng.randrange(len(unsubscribed))) for _ in range(required_count)
            ]
            extra_count = rng.choice(_EXTRA_INPUT_COUNTS) or 1 - required_count
            inputs += rng.choices(topics[-_RECENT_TOPIC_COUNT:], k=extra_count)
        is_sink = index == node_count - 1 or (
            index > node_count * _FIRST_SINK_POSITION and rng.random() < _SINK_PROBABILITY
        )
        node, source_topic = _generate_node(rng, name, list(dict.fromkeys(inputs)), is_sink)
        definitions.append(node)
        if source_topic:
            topics.append(source_topic)
            unsubscribed.append(source_topic)
    for node in definitions[source_count:]:
        if rng.random() < _FEEDBACK_PROBABILITY:
            source_topic = rng.choice(topics)
            used_topics = {
                f"{node['name']}_out",
                *(subscription["topic"] for subscription in node["subscribe"]),
            }
            if source_topic.topic not in used_topics:
                node["subscribe"].append(_generate_subscription(rng, source_topic))
    return schema.Graph.model_validate(
        {"nodes": sorted(definitions, key=lambda node: node["name"])}
    )


def _generate_node(
    rng: random.Random, name: str, inputs: list[_Topic], is_sink: bool
) -> tuple[dict[str, Any], _Topic | None]:
    subscriptions = [_generate_subscription(rng, source_topic) for source_topic in inputs]
    node: dict[str, Any] = {"name": name, "subscribe": subscriptions}
    if is_sink:
        return node, None
    min_delay = rng.randint(*_MIN_DELAY_RANGE)
    min_value = _VALUE_STEP * rng.randint(*_VALUE_STEP_COUNT_RANGE)
    delays = (min_delay, min_delay + rng.randint(*_DELAY_JITTER_RANGE))
    values = (min_value, min_value + rng.choice(_VALUE_RANGE_WIDTHS))
    if inputs and rng.random() < _RELAY_PROBABILITY:
        output = _Topic(f"{name}_out", values, inputs[0].period, inputs[0].max_latency + delays[1])
        subscriptions[0]["nominal_callback"] = output.make_callback(delays)
        if rng.random() < _RELAY_PROPAGATION_PROBABILITY:
            subscriptions[0]["invalid_input_callback"] = output.make_callback(delays, valid=False)
        side_inputs = subscriptions[1:]
    else:
        output = _Topic(f"{name}_out", values, rng.choice(_PERIODS), delays[1])
        node["loop"] = {"period": output.period, "callback": output.make_callback(delays)}
        side_inputs = subscriptions
    for subscription in side_inputs:
        drop = {
            "topic": output.topic,
            "drop": max(1, subscription.get("watchdog", 0) // output.period),
        }
        mutation = {"topic": output.topic, "value": values[1] + 1}
        if "watchdog" in subscription and rng.random() < _LOST_INPUT_PROPAGATION_PROBABILITY:
            subscription["lost_input_callback"] = {"fault": {"affect_publish": drop}}
        if rng.random() < _INVALID_INPUT_PROPAGATION_PROBABILITY:
            effect = rng.choice((drop | {"drop": 1}, mutation))
            subscription["invalid_input_callback"] = {"fault": {"affect_publish": effect}}
    return node, output


def _generate_subscription(rng: random.Random, source_topic: _Topic) -> dict[str, Any]:
    subscription: dict[str, Any] = {"topic": source_topic.topic, "valid_range": source_topic.values}
    if rng.random() < _WATCHDOG_PROBABILITY:
        subscription["watchdog"] = (
            round(source_topic.period * rng.uniform(*_WATCHDOG_PERIODS_RANGE))
            + source_topic.max_latency
        )
    return subscription


def list_fault_kinds(graph: schema.Graph, node: int) -> list[str]:
    """Return the fault kinds that apply to the node with index `node`."""
    definition = graph.nodes[node]
    has_target = {
        "crash": True,
        "loop": definition.loop,
        "receive": definition.subscribe,
        "publish": definition.published_topics,
    }
    return [kind for kind in FAULT_KINDS if has_target[kind.rpartition("_")[2]]]


def generate_fault(
    graph: schema.Graph, node: int, kind: str, inject_at: int, duration: int = 200, seed: int = 0
) -> schema.Fault:
    """Return a fault that lasts about `duration` time units. `seed` selects its topic and delay."""
    rng, definition = random.Random(seed), graph.nodes[node]
    if kind not in list_fault_kinds(graph, node):
        raise InputError(
            f"{definition.name} can have {', '.join(list_fault_kinds(graph, node))}, not {kind}"
        )
    action, _, target = kind.partition("_")
    content: dict[str, Any] = {"inject_to": definition.name, "inject_at": inject_at}
    if kind == "crash":
        return schema.Fault(**content, crash=True)
    effect: dict[str, Any] = {}
    if target == "loop" and definition.loop:
        period = definition.loop.period
    else:
        topics = (
            definition.published_topics
            if target == "publish"
            else [subscription.topic for subscription in definition.subscribe]
        )
        effect["topic"] = rng.choice(topics)
        period = _find_topic_period(graph, effect["topic"])
    count = math.ceil(duration / period)
    if action == "drop":
        effect["drop"] = count
    elif action == "delay":
        # A delayed event is delayed again until `count` is used up.
        delay = period * rng.randint(*_DELAY_PERIODS_RANGE)
        delay_count = math.ceil(duration / delay)
        effect |= {
            "delay": delay,
            "count": delay_count if target == "loop" else count * delay_count // 2 or 1,
        }
    else:
        subscribers = graph.subscribers.get(effect["topic"], ())
        max_valid_value = max(
            (subscription.valid_range[1] for _, subscription in subscribers), default=0
        )
        effect |= {"value": max_valid_value + rng.randint(*_MUTATION_OFFSET_RANGE), "count": count}
    return schema.Fault.model_validate(content | {f"affect_{target}": effect})


def generate_faults(graph: schema.Graph, count: int, seed: int = 0) -> list[schema.Fault]:
    """Return up to `count` faults with distinct (node, kind) pairs, cycling through the kinds."""
    rng = random.Random(seed)
    node_indices = range(len(graph.nodes))
    targets_by_kind = [
        [(node, kind) for node in node_indices if kind in list_fault_kinds(graph, node)]
        for kind in FAULT_KINDS
    ]
    for choices in targets_by_kind:
        rng.shuffle(choices)
    targets = [
        target for batch in itertools.zip_longest(*targets_by_kind) for target in batch if target
    ]
    return [
        generate_fault(graph, node, kind, _INJECTION_TIME, seed=rng.getrandbits(32))
        for node, kind in targets[:count]
    ]


def _find_topic_period(graph: schema.Graph, topic: str) -> int:
    """Return the period of the upstream loop that triggers `topic`, or _FALLBACK_PERIOD."""
    for _ in graph.nodes:
        if topic not in graph.publishers:
            break
        node = graph.nodes[graph.publishers[topic]]
        location = next(
            location for location, entry in node.iter_publications() if entry.topic == topic
        )
        if location[0] == "loop" and node.loop:
            return node.loop.period
        topic = node.subscribe[int(location[1])].topic
    return _FALLBACK_PERIOD
