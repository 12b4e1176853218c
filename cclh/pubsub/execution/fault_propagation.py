"""Computes the intervals in which each node and edge is affected by a fault, for the animation."""

from dataclasses import dataclass

from cclh.pubsub.execution import executor

_ACTION_CAUSES = {
    "invalid": "invalid value on {}",
    "lost": "no input on {}",
    "dropped": "drops input on {}",
    "delayed": "delays input on {}",
    "dropped loop": "drops its loop",
    "delayed loop": "delays its loop",
}
_PUBLISH_CAUSES = {"dropped": "does not publish {}", "mutated": "publishes wrong values on {}"}


@dataclass(frozen=True)
class FaultPropagation:
    # Transition times. The state alternates between failing and healthy, starting with failing.
    nodes: dict[str, list[int]]
    edges: dict[tuple[str, str], list[int]]  # edges that can propagate a fault come first
    causes: dict[str, str]  # node name -> cause of its first failure


def trace_propagation(run: executor.Run) -> FaultPropagation:
    """Execute `run` and return the state transitions of its nodes and edges.

    A node is failing while the latest event of its loop, or of any input or output, is abnormal.
    """
    graph = run.graph
    names = [node.name for node in graph.nodes]
    edges: dict[tuple[str, str], list[int]] = {}
    subscriptions = [
        (node.name, subscription) for node in graph.nodes for subscription in node.subscribe
    ]
    subscriptions.sort(
        key=lambda pair: not (pair[1].nominal_callback or pair[1].lost_input_callback)
    )
    for name, subscription in subscriptions:
        if subscription.topic in graph.publishers:
            edges[names[graph.publishers[subscription.topic]], name] = []
    propagation = FaultPropagation({name: [] for name in names}, edges, {})
    failing_parts: dict[object, set[object]] = {key: set() for key in (*names, *edges)}

    def update_state(
        element: object, transitions: list[int], part: object, is_failing: bool, time: int
    ) -> None:
        (failing_parts[element].add if is_failing else failing_parts[element].discard)(part)
        if bool(failing_parts[element]) != len(transitions) % 2:
            transitions.append(time)

    for time, node, action, topic, _, published in run:
        name = names[node]
        observations = [
            (("out", message.topic), _PUBLISH_CAUSES.get(message.status, "").format(message.topic))
            for message in published
        ]
        if node in run.crash_times:
            observations.insert(0, (("crash", ""), "crashed"))
        if action not in ("polled", "injected"):
            observations.insert(
                0, (("in", topic or ""), _ACTION_CAUSES.get(action, "").format(topic))
            )
        for part, cause in observations:
            update_state(name, propagation.nodes[name], part, bool(cause), time)
            if cause:
                propagation.causes.setdefault(name, cause)
        if topic in graph.publishers and action in ("received", "invalid", "lost"):
            edge = names[graph.publishers[topic]], name
            update_state(edge, edges[edge], topic, action != "received", time)
    return propagation
