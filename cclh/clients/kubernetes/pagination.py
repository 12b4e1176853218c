"""Follows the `continue` tokens of a Kubernetes list request."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from cclh.utils.kubernetes_objects import KubernetesObject


def iterate_list_items(
    fetch_page: Callable[[dict[str, Any]], KubernetesObject], query: Mapping[str, Any]
) -> Iterator[KubernetesObject]:
    """Yield the items of every page of a list, fetching each page when it is needed.

    `fetch_page` is called with `query`, plus the previous page's `continue` token if there is one.
    """
    page_query = dict(query)
    while True:
        page = fetch_page(page_query)
        yield from page["items"] or ()
        token = page["metadata"].get("continue")
        if not token:
            return
        page_query = {**query, "continue": token}
