"""Resolves Traefik's names for Services, which join namespace, name and port with hyphens."""

from cclh.collectors.inventory.name_index import Inventory


def resolve_prefixed_service(name: str, inventory: Inventory) -> str | None:
    """Return the owner behind `name`, which is NAMESPACE-SERVICE-PORT@PROVIDER.

    All three parts may contain hyphens, so the longest namespace and Service that exist win.
    """
    for namespace in sorted(inventory.request.namespaces, key=len, reverse=True):
        if name.startswith(f"{namespace}-"):
            service = name.removeprefix(f"{namespace}-")
            while service := service.rpartition("-")[0]:
                if owner := inventory.resolve_service_owner(namespace, service):
                    return owner
    return None
