"""HTTP endpoints that serve an incident's report and snapshot, authorized by the link's token."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from cclh import errors
from cclh.api import incident, migrations
from cclh.api.meta import NamespacedName
from cclh.clients.kubernetes import resource_client
from cclh.server import report_links
from cclh.storage.snapshot_store import ObjectNotFoundError, SnapshotStore
from cclh.utils import masking

_CONTENT_TYPES = {
    "report.html": "text/html; charset=utf-8",
    "report.md": "text/markdown; charset=utf-8",
    "snapshot.zip": "application/zip",
}
_ROUTE = report_links.ROUTE.format(
    namespace="{namespace:[a-z0-9-]{1,63}}",
    name="{name:[a-z0-9][a-z0-9.-]{0,252}}",
    token="{token:[0-9a-f]{32}}",
)
_HEADERS = {
    # The report contains text from users' logs, and may be served from the API server's origin.
    "Content-Security-Policy": "sandbox; default-src 'none'; "
    "style-src 'unsafe-inline'; img-src data:",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-store",
}


class ReportEndpoints:
    """Serves the files of incidents in the namespaces for which `is_watched` returns true."""

    def __init__(
        self,
        is_watched: Callable[[str], bool],
        incident_client: resource_client.ResourceClient,
        snapshot_store: SnapshotStore,
    ) -> None:
        self._is_watched = is_watched
        self._incident_client = incident_client
        self._snapshot_store = snapshot_store
        # One worker, so that concurrent requests hold only one snapshot in memory.
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="download")

    def build_route(self) -> web.RouteDef:
        return web.get(_ROUTE + "/{file}", self._handle_request)

    async def _handle_request(self, request: web.Request) -> web.Response:
        path_parameters = request.match_info
        key, file_name = (
            NamespacedName(path_parameters["namespace"], path_parameters["name"]),
            path_parameters["file"],
        )
        if file_name not in _CONTENT_TYPES:
            raise web.HTTPNotFound(
                text=f"unknown file; expected one of {', '.join(_CONTENT_TYPES)}\n"
            )
        try:
            status, snapshot_key = await asyncio.to_thread(
                self._authorize_request, key, path_parameters["token"]
            )
            if file_name == "snapshot.zip" and "key" in request.query:
                snapshot_key = _validate_snapshot_key(status, request.query["key"])
            content = await asyncio.wrap_future(
                self._executor.submit(self._build_file, key, status, snapshot_key, file_name)
            )
        except ObjectNotFoundError as error:
            raise web.HTTPNotFound(text=f"{error}\n") from error
        except errors.CclhError as error:
            raise web.HTTPServiceUnavailable(text=masking.mask_text(f"{error}\n")) from error
        # The API server's proxy rewrites the links in text/html responses.
        content_type = (
            "application/octet-stream" if "download" in request.query else _CONTENT_TYPES[file_name]
        )
        return web.Response(body=content, headers={**_HEADERS, "Content-Type": content_type})

    def _authorize_request(
        self, key: NamespacedName, token: str
    ) -> tuple[incident.IncidentStatus, str]:
        """Return the incident's status and snapshot key. Raises unless `token` matches."""
        if self._is_watched(key.namespace) and (body := self._incident_client.get_object(key)):
            status = incident.Incident.model_validate(body).status
            if (
                status.report
                and status.snapshot
                and report_links.is_report_token_valid(status.report, token)
            ):
                return status, status.snapshot.key
        # One message whether or not the incident exists, so that names cannot be probed.
        raise ObjectNotFoundError(
            "this link is wrong, or its incident was deleted or diagnosed again; "
            "status.report.url holds the current one"
        )

    def _build_file(
        self,
        key: NamespacedName,
        status: incident.IncidentStatus,
        snapshot_key: str,
        file_name: str,
    ) -> bytes:
        if file_name == "snapshot.zip":
            return self._snapshot_store.export_snapshot(snapshot_key)
        # Deferred, since the libraries of reports take 12 MiB.
        from cclh.reports.rendering import Format, render_report

        snapshot = self._snapshot_store.load_snapshot(snapshot_key)
        diagnosis = migrations.migrate_diagnosis(status.get_diagnosis())
        report_format: Format = "html" if file_name == "report.html" else "markdown"
        return render_report(snapshot, diagnosis, report_format, str(key)).encode()


def _validate_snapshot_key(status: incident.IncidentStatus, snapshot_key: str) -> str:
    """Return `snapshot_key` if it belongs to this incident."""
    keys = {record.snapshot.key for record in status.history if record.snapshot}
    if snapshot_key in keys or (status.label and status.label.snapshot == snapshot_key):
        return snapshot_key
    raise ObjectNotFoundError("the parameter `key` is not in status.history or status.label")
