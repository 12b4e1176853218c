"""The calls between workloads by name. Unlike vertices, these include workloads with no pod."""

from collections import defaultdict
from collections.abc import Iterable

from cclh.hypergraph.builder import Hypergraph
from cclh.snapshot.objects.connections import Connections
from cclh.snapshot.tables import Snapshot


class CallGraph:
    """Who calls whom, by entity name.

    A callee in a namespace that was not collected is `NAMESPACE/SERVICE`. One outside the cluster
    is its host name.
    """

    def __init__(self, calls: Iterable[tuple[str, str]]) -> None:
        self._callees: dict[str, list[str]] = defaultdict(list)
        self._callers: dict[str, list[str]] = defaultdict(list)
        self.calls = sorted({(caller, callee) for caller, callee in calls if caller != callee})
        for caller, callee in self.calls:
            self._callees[caller].append(callee)
            self._callers[callee].append(caller)

    def list_callees(self, entity: str) -> list[str]:
        return self._callees.get(entity, [])

    def list_callers(self, entity: str) -> list[str]:
        return self._callers.get(entity, [])


def build_call_graph(snapshot: Snapshot, graph: Hypergraph, connections: Connections) -> CallGraph:
    """Return the calls of `graph`, and those in `snapshot` of which one end is not a vertex."""
    vertices = graph.vertices

    def get_workload_name(name: str) -> str:
        return vertices.get_workload_name(vertices.index[name]) if name in vertices.index else name

    calls = [(vertices.names[ends[0]], vertices.names[ends[1]]) for ends in graph.calls.T.tolist()]
    calls += [*snapshot.calls.rows(), *connections.calls]
    return CallGraph(
        (get_workload_name(caller), get_workload_name(callee)) for caller, callee in calls
    )
