"""The dependencies between workloads and nodes by name, which includes those that have no pod."""

from collections import defaultdict, deque
from collections.abc import Iterable

from cclh.api.enums import EntityKind
from cclh.features.analysis.pipeline import Analysis
from cclh.utils.graphs import find_reachable


class Topology:
    """An entity is a workload, a node, an external dependency, or a pod without a workload."""

    def __init__(self, analysis: Analysis, named_calls: Iterable[tuple[str, str]] = ()) -> None:
        """`named_calls` adds the calls between entities that have no vertex."""
        self._vertices, self._snapshot = analysis.vertices, analysis.signals.snapshot
        self._callers: dict[str, set[str]] = defaultdict(set)
        self._callees: dict[str, set[str]] = defaultdict(set)
        graph, get_name = analysis.signals.graph, self._vertices.get_workload_name
        # A consumer depends on its producer as a caller does on its callee.
        vertex_pairs = *graph.calls.T.tolist(), *graph.subscriptions[::-1].T.tolist()
        calls = [(get_name(caller), get_name(callee)) for caller, callee in vertex_pairs]
        for caller, callee in (*calls, *named_calls):
            self._callers[callee].add(caller)
            self._callees[caller].add(callee)

    def get_entity(self, name: str) -> str:
        """Return the entity of a pod or of a Service called `name`, or else `name`."""
        index, services = self._vertices.index, self._snapshot.services
        if name not in index and (is_service := services["service"] == name).any():
            name = services["instance"].filter(is_service)[0]
        return self._vertices.get_workload_name(index[name]) if name in index else name

    def get_vertex(self, entity: str) -> int | None:
        """Return the vertex that represents all of `entity`, or None if it has no instance."""
        vertex = self._vertices.index.get(entity)
        return None if vertex is None else int(self._vertices.group[vertex])

    def get_callers(self, entity: str) -> set[str]:
        return self._callers.get(entity, set())

    def has_calls(self, entity: str) -> bool:
        return entity in self._callees or entity in self._callers

    def find_dependents(self, *entities: str) -> set[str]:
        """Return the entities that run on or call one of `entities`, directly or through others."""
        sources = set(entities).union(*map(self.list_hosted_entities, entities))
        return find_reachable(sources, self._callers) - set(entities)

    def find_path(self, entity: str, dependent: str) -> list[str]:
        """Return the shortest chain of callers from `entity` to `dependent`, or an empty list."""
        paths, queue = {entity: [entity]}, deque([entity])
        while queue and dependent not in paths:
            name = queue.popleft()
            for caller in sorted(self.get_callers(name) | self.list_hosted_entities(name)):
                if caller not in paths:
                    paths[caller] = [*paths[name], caller]
                    queue.append(caller)
        return paths.get(dependent, [])

    def find_dependencies(self, entity: str) -> set[str]:
        """Return the entities that `entity` calls, directly or through others."""
        return find_reachable({entity}, self._callees) - {entity}

    def list_hosted_entities(self, entity: str) -> set[str]:
        """Return the entities with a pod on `entity`. There are none unless it is a node."""
        vertices, node = self._vertices, self._vertices.index.get(entity)
        if node is None or vertices.kinds[node] != EntityKind.NODE:
            return set()
        hosted = (vertex for vertex, host in enumerate(vertices.hosts) if host == entity)
        return set(map(vertices.get_workload_name, hosted)) - {entity}
