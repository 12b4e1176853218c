"""Lists and counts Kubernetes objects for the collectors.

The official client only loads the credentials. Responses stay plain JSON, because the client's
typed models take seconds to build for a thousand pods.
"""

from collections.abc import Callable
from typing import Any

from cclh.clients import http_session
from cclh.clients.kubernetes.pagination import iterate_list_items
from cclh.clients.kubernetes.paths import build_resource_path
from cclh.utils.kubernetes_objects import KubernetesObject

PAGE_SIZE = 500  # derived: kubectl's default --chunk-size
MAX_OBJECTS = 50_000  # per resource and namespace; a guess
_METADATA_MEDIA_TYPE = (
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)
_TABLE_MEDIA_TYPE = "application/json;as=Table;g=meta.k8s.io;v=v1,application/json"


def _drop_managed_fields(item: KubernetesObject) -> KubernetesObject:
    item["metadata"].pop("managedFields", None)
    return item


def list_objects(
    api: http_session.HttpSession,
    resource: str,
    namespace: str | None,
    *,
    api_version: str = "v1",
    page_size: int = PAGE_SIZE,
    metadata_only: bool = False,
    trim: Callable[[KubernetesObject], KubernetesObject] = _drop_managed_fields,
    **filters: str,
) -> list[KubernetesObject]:
    """List `resource` in `namespace` (None: cluster-wide), following pagination.

    `trim` is applied to each object as it arrives, and `filters` are query parameters such as
    `labelSelector`. Raises ApiError if there are more than MAX_OBJECTS objects.
    """
    path = build_resource_path(api_version, resource, namespace)
    headers = {"Accept": _METADATA_MEDIA_TYPE} if metadata_only else {}
    items = iterate_list_items(
        lambda query: api.fetch_json(path, query, headers=headers), {"limit": page_size, **filters}
    )
    objects: list[KubernetesObject] = []
    with api.wrap_parse_errors():
        for item in items:
            objects.append(trim(item))
            if len(objects) > MAX_OBJECTS:
                raise api.make_error(f"lists more than {MAX_OBJECTS:,} {resource}")
    return objects


def list_objects_if_allowed(
    api: http_session.HttpSession, resource: str, namespace: str | None, **options: Any
) -> list[KubernetesObject] | None:
    """As `list_objects`, but return None if the request is forbidden."""
    try:
        return list_objects(api, resource, namespace, **options)
    except http_session.RequestFailed as error:
        if error.status != 403:
            raise
        return None


def count_pods(
    api: http_session.HttpSession, namespace: str, selector: str | None, max_count: int
) -> int:
    """Count the unfinished pods that match `selector`, up to `max_count`.

    It requests the Table format, whose rows are about 1% of the size of the pods.
    """
    params = {
        "labelSelector": selector,
        "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed",
        "includeObject": "None",
        "limit": max_count,
    }
    with api.wrap_parse_errors():
        path = build_resource_path("v1", "pods", namespace)
        page = api.fetch_json(path, params, headers={"Accept": _TABLE_MEDIA_TYPE})
        return len(page.get("rows") or page.get("items") or ())
