"""Ties the objects that the operator creates to its Helm release, so that they go with it."""

from cclh.api import meta
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.errors import suppress_statuses
from cclh.operator import config

_RBAC_VERSION = "rbac.authorization.k8s.io/v1"
_ROLE_KIND = meta.ResourceType(_RBAC_VERSION, "Role", "roles")
_CLUSTER_ROLE_KIND = meta.ResourceType(_RBAC_VERSION, "ClusterRole", "clusterroles")


def fetch_owner_references(
    api: resource_client.ApiClient, settings: config.OperatorConfig, part: str, namespace: str
) -> list[resource_client.Body]:
    """Return a reference to the chart's role `part` for `namespace`, or none without the chart.

    The role is the release's only object that may own an object in another namespace.
    """
    kind, scope = (_ROLE_KIND, namespace) if settings.watch_namespaces else (_CLUSTER_ROLE_KIND, "")
    name = f"{settings.service.name}:{settings.service.namespace}:{part}"
    client = resource_client.ResourceClient(api, kind)
    with suppress_statuses(403):
        if role := client.get_object(meta.NamespacedName(scope, name)):
            uid = role["metadata"]["uid"]
            return [{"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": uid}]
    return []
