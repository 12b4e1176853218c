"""The input of every check: a snapshot, and the views of it that several checks share."""

from dataclasses import dataclass, field
from functools import cached_property

from cclh.diagnosis.checks.routing.similar_services import SimilarServices
from cclh.diagnosis.checks.routing.traffic import Traffic
from cclh.diagnosis.checks.state.evictions import Eviction, list_evictions
from cclh.diagnosis.checks.state.nodes import NodePool
from cclh.diagnosis.checks.state.throttling import Throttling, find_throttled_pods
from cclh.diagnosis.checks.storage.volume_matching import group_volumes_by_class
from cclh.diagnosis.error_messages.catalog import ErrorCatalog, load_catalog
from cclh.diagnosis.error_messages.log_errors import LogErrors
from cclh.hypergraph.builder import Hypergraph, build_hypergraph
from cclh.hypergraph.call_graph import CallGraph, build_call_graph
from cclh.snapshot.objects.connections import Connections
from cclh.snapshot.objects.index import ObjectIndex
from cclh.snapshot.objects.services import ServiceIndex
from cclh.snapshot.tables import Snapshot
from cclh.utils.kubernetes_objects import KubernetesObject


@dataclass(frozen=True)
class CheckContext:
    snapshot: Snapshot
    catalog: ErrorCatalog = field(default_factory=load_catalog)
    graph: Hypergraph | None = None  # of `snapshot`, if it has already been built

    @property
    def index(self) -> ObjectIndex:
        return self.snapshot.object_index

    @cached_property
    def log_errors(self) -> LogErrors:
        return LogErrors(self.snapshot, self.catalog)

    @property
    def connections(self) -> Connections:
        return self.snapshot.connections

    @cached_property
    def call_graph(self) -> CallGraph:
        graph = self.graph or build_hypergraph(self.snapshot)
        return build_call_graph(self.snapshot, graph, self.connections)

    @property
    def services(self) -> ServiceIndex:
        return self.connections.resolver.service_index

    @cached_property
    def similar_services(self) -> SimilarServices:
        return SimilarServices(self.services.services.values())

    @cached_property
    def traffic(self) -> Traffic:
        return Traffic(self.snapshot, self.connections, self.log_errors)

    @cached_property
    def nodes(self) -> NodePool:
        return NodePool(self.index)

    @cached_property
    def evictions(self) -> list[Eviction]:
        return list_evictions(self.index, self.snapshot.start)

    @cached_property
    def throttled_pods(self) -> dict[str, Throttling]:
        return find_throttled_pods(self.snapshot)

    @cached_property
    def volumes_by_class(self) -> dict[str, list[KubernetesObject]]:
        return group_volumes_by_class(self.index)
