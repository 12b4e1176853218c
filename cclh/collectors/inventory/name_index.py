"""An index of the pods, workloads, Services and nodes of a window, by name and address.

Collectors attribute all telemetry through this index, which keeps data of other namespaces out of
the snapshot.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from urllib.parse import urlsplit

from cclh.collectors.core.request import CollectionRequest
from cclh.snapshot.inventory import builder
from cclh.snapshot.inventory.cluster_state import ClusterState
from cclh.snapshot.inventory.pod_history import PodHistory
from cclh.snapshot.inventory.pod_index import Pod, PodIndex, Service
from cclh.snapshot.period import Period

_NON_PEER_HOST = re.compile(
    r"|unknown|localhost|127\.[\d.]+|0\.0\.0\.0|::1?|(passthrough|blackhole)cluster"
)
_MAX_HOST_LENGTH = 253  # derived: the maximum length of a DNS name
_CLUSTER_DOMAIN = re.compile(r"\.svc(\..*)?$")


class Inventory(PodIndex):
    """Resolves the names and addresses in telemetry to snapshot names."""

    def __init__(
        self, request: CollectionRequest, pods: Iterable[Pod], services: Sequence[Service]
    ) -> None:
        super().__init__(request.namespaces, pods, services)
        self.request = request
        # A new pod may reuse the IP of a deleted pod, and takes precedence.
        deleted_first = sorted(self.pods.items(), key=lambda item: not item[1].is_deleted)
        self.pod_by_ip = {
            ip: name for name, pod in deleted_first if not pod.host_network for ip in pod.ips
        }
        # Returns whether `name`, which came without a namespace and resolved to `entity`, may also
        # belong to another namespace.
        self.has_name_collision: Callable[[str, str], bool] = lambda name, entity: False
        self._owners_by_key: dict[str, tuple[str, ...]] = {}
        self._build_index(services)

    def _build_index(self, services: Iterable[Service]) -> None:
        """Index owners by name and IP. Precedence: Service name, then workload name, then alias."""
        pods_by_alias = defaultdict(list)
        for name, pod in self.pods.items():
            for alias in pod.aliases:
                pods_by_alias[self.request.qualify_name(pod.namespace, alias.lower())].append(name)
        self._owners_by_key |= {
            alias: self._rank_owners(names) for alias, names in pods_by_alias.items()
        }
        self._owners_by_key |= {name: (owner,) for name, owner in self.owner_by_pod.items()}
        self._owners_by_key |= {
            ip: (self.owner_by_pod[name],) for ip, name in self.pod_by_ip.items()
        }
        self._owners_by_key |= {owner: (owner,) for owner in self.pods_by_owner}
        for service in services:
            name = self.request.qualify_name(service.namespace, service.name)
            if members := self.pods_by_service.get(name):
                self._owners_by_key |= dict.fromkeys(
                    (name, *service.ips), self._rank_owners(members)
                )

    def _rank_owners(self, pods: Iterable[str]) -> tuple[str, ...]:
        """Return the owners of `pods`, in descending order of pod count."""
        return tuple(
            owner for owner, _ in Counter(self.owner_by_pod[pod] for pod in pods).most_common()
        )

    def build_cache_key(self) -> Hashable:
        """Return a key that changes with the request's scope and any pod, node or Service."""
        pods = frozenset((name, pod.containers) for name, pod in self.pods.items())
        entities = pods, frozenset(self.nodes.items()), frozenset(self._owners_by_key.items())
        return self.request.namespaces, self.request.selector, hash(entities)

    def get_namespace(self, pod_or_owner: str) -> str:
        namespace, slash, _ = pod_or_owner.partition("/")
        return namespace if slash else self.request.namespace

    def resolve_service_owner(self, namespace: str | None, service: str) -> str | None:
        """Return the owner that reports telemetry as `service`, or None unless it is unique."""
        namespaces = [namespace] if namespace else self.request.namespaces
        matches = set()
        for candidate_namespace in namespaces:
            qualified_name = self.request.qualify_name(candidate_namespace, service)
            owners = (
                (qualified_name,)
                if qualified_name in self.pods_by_owner
                else self.resolve_callees(candidate_namespace, service)
            )
            matches |= {
                owner for owner in owners if self.get_namespace(owner) == candidate_namespace
            }
        return matches.pop() if len(matches) == 1 else None

    def resolve_callees(self, namespace: str, address: str) -> tuple[str, ...]:
        """Return the owners that a call from `namespace` to `address` reaches, largest first."""
        host = parse_host(address)
        if host in self.pod_by_ip or (
            host in self._owners_by_key and re.fullmatch(r"[\d.]+|.*:.*", host)
        ):
            return self._owners_by_key[host]
        match host.split("."):
            case [name]:
                keys = [(namespace, name)]
            case [first, second]:  # SERVICE.NAMESPACE, or POD.SERVICE
                keys = [(second, first)]
                if self.request.qualify_name(namespace, second) in self.pods_by_service:
                    keys.append((namespace, second))
            case [_, name, candidate_namespace] if (
                self.request.qualify_name(candidate_namespace, name) in self.pods_by_service
            ):
                keys = [(candidate_namespace, name)]
            case _:
                keys = []
        keys.append((namespace, host))
        qualified_keys = (
            self.request.qualify_name(*key) for key in keys if key[0] in self.request.namespaces
        )
        return next(
            (self._owners_by_key[key] for key in qualified_keys if key in self._owners_by_key), ()
        )

    def get_external_name(self, address: str) -> str | None:
        """Return the entity name for an external `address`, or None if it is unusable."""
        host = parse_host(address)
        # Anything other than a host name may be a connection string that contains a password.
        if _NON_PEER_HOST.fullmatch(host) or not re.fullmatch(r"[\w .:-]+", host):
            return None
        return f"{host} (external)" if host in self.nodes or host in self._owners_by_key else host

    def list_service_names(self) -> set[str]:
        """Return every service name under which the pods may report telemetry."""
        names = {name.rpartition("/")[2] for name in (*self.pods_by_owner, *self.pods_by_service)}
        return names.union(*(pod.aliases for pod in self.pods.values()))


def build_inventory(
    request: CollectionRequest, period: Period, state: ClusterState, past_pods: PodHistory
) -> Inventory:
    """Return the inventory of the pods that `request` selects and that existed during `period`."""
    return Inventory(request, *builder.list_pods_and_services(period, state, past_pods))


def parse_host(address: str) -> str:
    """Return the host of a URL, `host:port` or gRPC target, without the cluster domain."""
    address = re.sub(r"^\w+:///", "", address.strip())
    if (
        "://" not in address
        and address.count(":") > 1
        and "[" not in address
        and "@" not in address
    ):
        return address.lower()  # a bare IPv6 address
    try:
        host = urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""
    return _CLUSTER_DOMAIN.sub("", host.rstrip("."))[:_MAX_HOST_LENGTH]
