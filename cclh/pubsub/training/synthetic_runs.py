"""Simulates runs in memory, for the shipped detector's training set and for benchmarks."""

import functools
import random
from collections.abc import Iterator, Sequence

import numpy as np

from cclh.pubsub.execution import recording
from cclh.pubsub.features import runs
from cclh.pubsub.graph import generator, loader, schema

# The counts and fractions in this module are guesses. They define the shipped training set.
SHIPPED_RUN_COUNT = 1600

_BLOCK_ROWS = 1024
_STOP_TIMES = (600, 600, 600, 600, 1400)
_HEALTHY_FRACTION, _TWO_FAULTS_FRACTION, _VEHICLE_FRACTION, _LOSSY_FRACTION = 0.05, 0.08, 0.25, 0.35
_NODE_COUNT_RANGE = (4, 36)
_HELD_OUT_STRIDE = 3
_INJECTION_TIME_RANGE = (15, 400)
# A fault lasts _MAX_DURATION ** exponent, which is log-uniform.
_MAX_DURATION, _DURATION_EXPONENT_RANGE = 400, (0.3, 1)
_DROP_FRACTION_RANGE = (0.1, 0.5)  # of the snapshots of a lossy run
# Cumulative probabilities that a lost input stalls the loop, or else causes an invalid output.
_STALL_PROBABILITY, _STALL_OR_INVALID_PROBABILITY = 0.06, 0.2
_STALLED_ITERATION_COUNT = 2
_STATUS_TOPIC_PROBABILITY = 0.15


def simulate_run(
    graph: schema.Graph, faults: Sequence[schema.Fault], stop: int, seed: int, fault_name: str = ""
) -> runs.Run:
    """Return a run that is simulated whenever its snapshots are read."""
    names = tuple(node.name for node in graph.nodes)

    def read_blocks() -> Iterator[runs.IntArray]:
        recorded = recording.record_features(graph, faults, stop, seed)
        rows = np.arange(len(recorded.times))
        return (
            recorded.get_features(rows[start : start + _BLOCK_ROWS])
            for start in rows[::_BLOCK_ROWS]
        )

    return runs.Run(
        f"{fault_name or 'healthy'}, seed {seed}",
        names,
        np.array(graph.edges, np.int64).reshape(-1, 2).T.copy(),
        read_blocks,
        tuple(
            runs.Injection(names.index(injected.inject_to), injected.inject_at)
            for injected in faults
        ),
        fault_name,
        f"seed {seed}, stop {stop}",
    )


@functools.cache
def load_vehicle_graph() -> schema.Graph:
    return loader.load_graph([loader.VEHICLE_DIRECTORY])


def list_fault_targets(graph: schema.Graph) -> list[tuple[int, str]]:
    """Return all valid (node index, fault kind) pairs of `graph`."""
    nodes = range(len(graph.nodes))
    return [(node, kind) for node in nodes for kind in generator.list_fault_kinds(graph, node)]


def get_held_out_nodes(graph: schema.Graph) -> range:
    """Return the indices of the nodes that have no faults in training runs."""
    return range(0, len(graph.nodes), _HELD_OUT_STRIDE)


def generate_training_run(run_index: int) -> runs.Run:
    """Return run `run_index`: the vehicle or a random graph, with zero to two random faults."""
    rng = random.Random(f"training {run_index}")
    if rng.random() < _VEHICLE_FRACTION:
        graph = load_vehicle_graph()
    else:
        graph = _add_cascading_faults(
            generator.generate_graph(rng.randint(*_NODE_COUNT_RANGE), run_index), run_index
        )
    targets = [
        (node, kind)
        for node, kind in list_fault_targets(graph)
        if node not in get_held_out_nodes(graph)
    ]
    # Mutations are the hardest faults to localize, so they are sampled twice as often.
    targets += [(node, kind) for node, kind in targets if kind == "mutate_publish"]
    draw = rng.random()
    count = 0 if draw < _HEALTHY_FRACTION else 2 if draw > 1 - _TWO_FAULTS_FRACTION else 1
    selected_targets = rng.sample(targets, count)
    faults = [
        generator.generate_fault(
            graph,
            node,
            kind,
            rng.randint(*_INJECTION_TIME_RANGE),
            int(_MAX_DURATION ** rng.uniform(*_DURATION_EXPONENT_RANGE)),
            run_index,
        )
        for node, kind in selected_targets
    ]
    run = simulate_run(
        graph,
        faults,
        rng.choice(_STOP_TIMES),
        run_index,
        "+".join(kind for _, kind in selected_targets),
    )
    return (
        run.drop_snapshots(rng.uniform(*_DROP_FRACTION_RANGE), run_index)
        if rng.random() < _LOSSY_FRACTION
        else run
    )


def _add_cascading_faults(graph: schema.Graph, seed: int) -> schema.Graph:
    """Add nodes that stall or publish invalid values on lost input, and loops with two topics.

    The generator produces neither. A detector trained without them reports downstream nodes as root
    causes.
    """
    rng = random.Random(seed)
    nodes = graph.model_dump(exclude_unset=True)["nodes"]
    for node in nodes:
        published = node.get("loop", {}).get("callback", {}).get("publish")
        for subscription in node.get("subscribe", ()):
            draw = rng.random()
            if draw < _STALL_PROBABILITY and published:
                subscription["lost_input_callback"] = {
                    "fault": {"affect_loop": {"drop": _STALLED_ITERATION_COUNT}}
                }
            elif (
                draw < _STALL_OR_INVALID_PROBABILITY
                and "nominal_callback" in subscription
                and "invalid_input_callback" in subscription
            ):
                subscription["lost_input_callback"] = subscription["invalid_input_callback"]
        if published and rng.random() < _STATUS_TOPIC_PROBABILITY:
            status_entry = published[0] | {"topic": f"{node['name']}_status"}
            node["loop"]["callback"]["publish"] = [*published, status_entry]
            subscriber = rng.choice(nodes)
            subscription = {
                "topic": status_entry["topic"],
                "valid_range": status_entry["value_range"],
            }
            subscriber["subscribe"] = [*subscriber.get("subscribe", ()), subscription]
    return schema.Graph.model_validate({"nodes": nodes})
