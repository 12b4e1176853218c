"""Detects names in telemetry that also exist in a namespace outside the request.

Staging and production namespaces have the same service names and StatefulSet pod names, so
telemetry without a namespace is ambiguous. The pod names of other namespaces are fetched from
Prometheus when such telemetry first appears. They are only compared, and never stored.
"""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

from cclh.collectors.core import prometheus_api, query_escaping
from cclh.collectors.core.request import CollectionRequest, Period
from cclh.errors import BackendError
from cclh.utils.kubernetes_objects import SUFFIX_CHARACTER_PATTERN

_GENERATED_SUFFIX = re.compile(rf"-({SUFFIX_CHARACTER_PATTERN}{{5,10}}|\d+)$")
_MAX_LISTED_NAMES = 5  # a guess that keeps the warning short


class NameCollisionChecker:
    """Checks names against other namespaces. `create_client` is called once, on first use."""

    def __init__(
        self,
        create_client: Callable[[], prometheus_api.PrometheusClient],
        request: CollectionRequest,
        period: Period,
    ) -> None:
        self._create_client, self._request, self._period = create_client, request, period

    def has_collision(self, name: str, owner: str) -> bool:
        """Return whether `name` may refer to a pod or workload in another namespace.

        `name` is the pod or service name in the telemetry, and `owner` is the entity that it
        resolved to. Returns True if Prometheus cannot be queried.
        """
        name, owner = name.lower(), owner.rpartition("/")[2]
        if name.partition(".")[2] in self._request.namespaces:  # a mesh's SERVICE.NAMESPACE
            return False
        if self._foreign_names is None or {name, owner} & self._foreign_names:
            return True
        # Helm prefixes the release name: live-cart and test-cart both report as cart.
        suffix = f"-{name}"
        return owner.endswith(suffix) and any(
            other.endswith(suffix) for other in self._foreign_names
        )

    @cached_property
    def _foreign_names(self) -> set[str] | None:
        """The pod and workload names in other namespaces, or None if the query failed."""
        name_matcher = query_escaping.build_label_matcher(
            "__name__", ["container_memory_working_set_bytes", "kube_pod_info"]
        )
        namespace_pattern = query_escaping.build_alternation(self._request.namespaces)
        namespace_matcher = f"namespace!~{query_escaping.quote_string(namespace_pattern)}"
        try:
            client = self._create_client()
            pods = client.list_label_values(
                "pod", f"{{{client.build_scope(name_matcher, namespace_matcher)}}}", self._period
            )
        except BackendError:
            return None
        creator_names = {_GENERATED_SUFFIX.sub("", pod) for pod in pods}
        return {*pods, *creator_names, *(_GENERATED_SUFFIX.sub("", name) for name in creator_names)}


def format_collision_warning(names: Iterable[str]) -> str:
    """Return the collection warning for the ambiguous entities `names`."""
    listed_names = ", ".join(sorted(names)[:_MAX_LISTED_NAMES])
    return (
        f"dropped telemetry of {listed_names} that has no namespace, because "
        "another namespace may use the same name; set k8s.namespace.name"
    )
