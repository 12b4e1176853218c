"""Evaluates NetworkPolicies. Whatever the snapshot does not tell counts as allowed."""

import ipaddress
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from cclh.snapshot.objects.index import ObjectIndex, Workload, get_key
from cclh.snapshot.objects.selectors import get_labels, matches_selector
from cclh.snapshot.objects.services import get_protocol
from cclh.utils.kubernetes_objects import KubernetesObject

type Direction = Literal["ingress", "egress"]

_NAMESPACE_LABEL = "kubernetes.io/metadata.name"
_PEER_FIELDS = {"ingress": "from", "egress": "to"}


@dataclass(frozen=True)
class Peer:
    """The other end of a connection. A field is None if it is unknown."""

    namespace: str | None
    labels: Mapping[str, str] | None = None
    ip: str | None = None
    is_external: bool = False


def create_peer(workload: Workload) -> Peer:
    pod = workload.active_pods[0] if workload.active_pods else workload.template
    return Peer(workload.namespace, get_labels(pod), pod.get("status", {}).get("podIP"))


class PolicyIndex:
    """The NetworkPolicies of a snapshot, by the workloads that they isolate."""

    def __init__(self, index: ObjectIndex) -> None:
        self._index = index
        by_label: dict[tuple[str, object], list[KubernetesObject]] = defaultdict(list)
        for policy in index.list_objects("NetworkPolicy"):
            labels = _get_pod_selector(policy).get("matchLabels") or {}
            # The label that has the fewest policies so far keeps the lists short.
            keys = [(get_key(policy)[0], label) for label in labels.items() or [None]]
            by_label[min(keys, key=lambda key: len(by_label.get(key, ())))].append(policy)
        self.policies: dict[tuple[Workload, Direction], list[KubernetesObject]] = defaultdict(list)
        for workload in index.workloads.values() if by_label else ():
            if workload.template["spec"].get("hostNetwork"):
                continue
            labels = create_peer(workload).labels or {}
            for label in (None, *labels.items()):
                for policy in by_label.get((workload.namespace, label), ()):
                    if matches_selector(_get_pod_selector(policy), labels):
                        for direction in _list_directions(policy):
                            self.policies[workload, direction].append(policy)

    def find_denying_policies(
        self,
        workload: Workload,
        direction: Direction,
        peer: Peer,
        ports: Sequence[KubernetesObject],
    ) -> list[KubernetesObject]:
        """Return the policies that isolate `workload`, if none of them allows `peer` on `ports`.

        `ports` are the server's container ports. If it is empty, any port may be the one in use.
        """
        policies = self.policies.get((workload, direction), [])
        is_allowed = any(
            _matches_ports(rule.get("ports"), ports)
            and self._matches_peers(rule.get(_PEER_FIELDS[direction]), peer, workload.namespace)
            for policy in policies
            for rule in (policy.get("spec") or {}).get(direction) or ()
        )
        return [] if is_allowed else policies

    def _matches_peers(
        self, entries: Sequence[KubernetesObject] | None, peer: Peer, namespace: str
    ) -> bool:
        return not entries or any(self._matches_peer(entry, peer, namespace) for entry in entries)

    def _matches_peer(self, entry: KubernetesObject, peer: Peer, namespace: str) -> bool:
        if block := entry.get("ipBlock"):
            return _matches_block(block, peer.ip)
        if peer.is_external:
            return False
        if (selector := entry.get("namespaceSelector")) is not None:
            if peer.namespace and not self._matches_namespace(selector, peer.namespace):
                return False
        elif peer.namespace not in (None, namespace):
            return False
        return peer.labels is None or matches_selector(entry.get("podSelector") or {}, peer.labels)

    def _matches_namespace(self, selector: KubernetesObject, namespace: str) -> bool:
        labels = {_NAMESPACE_LABEL: namespace}
        if item := self._index.get_object("Namespace", "", namespace):
            return matches_selector(selector, {**get_labels(item), **labels})
        requirements = selector.get("matchExpressions") or ()
        return (selector.get("matchLabels") or {}).get(
            _NAMESPACE_LABEL, namespace
        ) == namespace and matches_selector(
            {"matchExpressions": [item for item in requirements if item.get("key") in labels]},
            labels,
        )


def _get_pod_selector(policy: KubernetesObject) -> KubernetesObject:
    return (policy.get("spec") or {}).get("podSelector") or {}


def _list_directions(policy: KubernetesObject) -> list[Direction]:
    spec = policy.get("spec") or {}
    types = spec.get("policyTypes") or ["Ingress", *(["Egress"] if spec.get("egress") else [])]
    directions: tuple[Direction, ...] = ("ingress", "egress")
    return [direction for direction in directions if direction.capitalize() in types]


def _matches_ports(
    entries: Sequence[KubernetesObject] | None, ports: Sequence[KubernetesObject]
) -> bool:
    return not (entries and ports) or any(
        _matches_port(entry, port) for entry in entries for port in ports
    )


def _matches_port(entry: KubernetesObject, port: KubernetesObject) -> bool:
    if get_protocol(entry) != get_protocol(port):
        return False
    first = entry.get("port")
    if isinstance(first, int):
        return bool(first <= port["containerPort"] <= (entry.get("endPort") or first))
    return first is None or first == port.get("name", first)


def _matches_block(block: KubernetesObject, ip: str | None) -> bool:
    try:
        address = ipaddress.ip_address(ip or "")
        included, *excluded = (
            address in ipaddress.ip_network(cidr, strict=False)
            for cidr in (block.get("cidr", ""), *(block.get("except") or ()))
        )
    except ValueError:
        return True
    return included and not any(excluded)
