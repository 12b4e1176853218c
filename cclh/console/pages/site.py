"""What all request handlers share: the source, URLs, page rendering and error pages."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import quote, urlencode

import markupsafe
import pydantic
from aiohttp import web
from aiohttp.typedefs import Handler

from cclh import errors
from cclh.clients.http_session import RequestFailed
from cclh.clients.kubernetes.user_client import ObjectNotFoundError
from cclh.console import rendering
from cclh.console.sources.cluster import ClusterSource
from cclh.console.sources.records import IncidentNotFoundError, IncidentSource
from cclh.console.workspaces import WorkspaceStore

_ERROR_TITLES = {
    400: "That request is not valid",
    403: "You do not have access to this",
    404: "Nothing is here",
    500: "The console failed",
    502: "The cluster did not return this",
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PageRequest:
    """A request with its body read. `parameters` are the query of a GET, or the form of a POST."""

    path_parameters: Mapping[str, str]
    parameters: Mapping[str, str]
    is_refresh: bool  # an open page polls for changes

    def get_parameter(self, name: str) -> str:
        return self.parameters.get(name, "").strip()


@dataclass(frozen=True)
class Site:
    """One launch of the console. All its paths start with `token`."""

    source: IncidentSource
    store: WorkspaceStore
    token: str

    @property
    def cluster(self) -> ClusterSource | None:
        return self.source if isinstance(self.source, ClusterSource) else None

    def require_cluster(self) -> ClusterSource:
        if self.cluster is None:
            raise IncidentNotFoundError("this needs a cluster: run `cclh ui` without a directory")
        return self.cluster

    def build_path(self, *segments: str, **query: object) -> str:
        """Return the path of `segments`, with the non-empty parameters of `query`."""
        query_string = urlencode({name: value for name, value in query.items() if value})
        return f"/{self.token}/{quote('/'.join(segments))}{query_string and '?'}{query_string}"

    def render_page(
        self, template_name: str, status: int = 200, **variables: object
    ) -> web.Response:
        def build_url(*segments: str, **query: object) -> markupsafe.Markup:
            return rendering.mark_url(self.build_path(*segments, **query))

        page = rendering.render_template(template_name, site=self, build_url=build_url, **variables)
        return web.Response(text=page, status=status, content_type="text/html")

    def redirect_to_incident(self, incident_id: str) -> web.Response:
        headers = {"Location": self.build_path("incidents", incident_id)}
        return web.Response(status=303, headers=headers)

    def create_handler(self, function: Callable[[Site, PageRequest], web.Response]) -> Handler:
        """Return a handler that runs the blocking `function` in a thread."""

        def handle_in_thread(request: PageRequest) -> web.Response:
            try:
                return function(self, request)
            except Exception as error:
                status, message = _describe_error(error)
            title = _ERROR_TITLES[status]
            return self.render_page("error.html.j2", status, title=title, message=message)

        async def handle_request(request: web.Request) -> web.Response:
            try:
                values = await request.post() if request.method == "POST" else request.query
            except (ValueError, LookupError) as error:  # LookupError: an unknown charset
                raise web.HTTPBadRequest(text="The form data cannot be decoded.\n") from error
            parameters = {name: value for name, value in values.items() if isinstance(value, str)}
            is_refresh = "X-Refresh" in request.headers
            page_request = PageRequest(request.match_info, parameters, is_refresh)
            return await asyncio.to_thread(handle_in_thread, page_request)

        return handle_request


def _describe_error(error: Exception) -> tuple[int, str]:
    """Return the HTTP status and the message for `error`."""
    match error:
        case IncidentNotFoundError() | ObjectNotFoundError():
            return 404, str(error)
        case pydantic.ValidationError():
            return 400, errors.format_validation_error(error)
        case errors.InputError():
            return 400, str(error)
        case RequestFailed(status=401 | 403):
            return 403, str(error)
        case errors.CclhError():
            return 502, str(error)
        case OSError():
            return 500, str(error)
    logger.error("a request failed", exc_info=error)
    return 500, f"internal error ({type(error).__name__}); see the terminal's output"
