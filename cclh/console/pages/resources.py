"""The pages that list monitors, campaigns and models."""

from aiohttp import web

from cclh.api.monitor import MonitorStatus
from cclh.console.pages.site import PageRequest, Site
from cclh.console.sources.resources import Resource


def show_resources(site: Site, request: PageRequest) -> web.Response:
    kind = request.path_parameters["kind"]
    listing = site.require_cluster().resources[kind].get_listing()
    resources = sorted(listing.items, key=lambda item: (not _is_firing(item), item.metadata.key))
    return site.render_page(f"{kind}.html.j2", kind=kind, listing=listing, resources=resources)


def _is_firing(resource: Resource) -> bool:
    return isinstance(resource.status, MonitorStatus) and bool(resource.status.firing)
