"""The console's routes, and the server that runs them."""

import asyncio
import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from importlib import resources as package_files

from aiohttp import web

from cclh.console import launch, rendering, security
from cclh.console.pages import incident, incident_list, resources
from cclh.console.pages.site import PageRequest, Site
from cclh.console.sources.cluster import RESOURCE_KINDS
from cclh.console.sources.records import IncidentNotFoundError

_CONTENT_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_LAUNCH_ERROR_FILES = r"report\.css|console\.css|theme\.js|logo\.svg"
# Guesses.
_SHUTDOWN_TIMEOUT_SECONDS = 1
_THREAD_COUNT = 32


def create_app(site: Site, launch_code: launch.LaunchCode | None = None) -> web.Application:
    routes = (
        (web.get, "", incident_list.show_incident_list),
        (web.get, "incidents/{id:.+}", incident.show_incident),
        (web.get, "sections/{id:.+}", incident.show_sections),
        (web.get, "entity/{id:.+}", incident.show_entity),
        (web.get, "report/{id:.+}", incident.download_report),
        (web.post, "rerun/{id:.+}", incident.rerun_incident),
        (web.post, "confirm/{id:.+}", incident.confirm_cause),
        (web.post, "withdraw/{id:.+}", incident.withdraw_cause),
        (web.post, "replay/{id:.+}", incident.replay_run),
        (web.post, "save/{id:.+}", incident.save_incident),
        (web.post, "diagnose", incident.diagnose_namespace),
        (web.get, f"{{kind:{'|'.join(RESOURCE_KINDS)}}}", resources.show_resources),
        (web.get, r"static/{path:(?:vendor/)?\w[\w.]*\.(?:css|js|svg)}", _send_static_file),
        (web.get, "{path:.+}", _show_missing_page),
    )
    app = web.Application(middlewares=[security.create_guard(site.token)])
    app.on_startup.append(_enlarge_thread_pool)
    app.on_response_prepare.append(security.add_headers)
    app.add_routes(
        define_route(f"/{site.token}/{path}", site.create_handler(function))
        for define_route, path, function in routes
    )
    app.router.add_get(f"/{site.token}", site.create_handler(incident_list.show_incident_list))
    app.add_routes(_list_launch_routes(site, launch_code))
    return app


def serve_site(site: Site, listener: socket.socket, launch_code: launch.LaunchCode | None) -> None:
    """Serve `site` on the socket `listener` until SIGINT or SIGTERM."""
    with contextlib.closing(site.source):
        web.run_app(
            create_app(site, launch_code),
            sock=listener,
            print=None,
            access_log=None,  # paths contain the token
            shutdown_timeout=_SHUTDOWN_TIMEOUT_SECONDS,
        )


def _list_launch_routes(site: Site, code: launch.LaunchCode | None) -> list[web.RouteDef]:
    async def exchange_code(request: web.Request) -> web.Response:
        return launch.exchange_code(site, code, request)

    async def send_file(request: web.Request) -> web.Response:
        return _create_file_response(request.match_info["path"])

    prefix = f"/{security.LAUNCH_SEGMENT}/{{code}}/"
    return [
        web.get(prefix, exchange_code, allow_head=False),
        web.get(f"{prefix}static/{{path:{_LAUNCH_ERROR_FILES}}}", send_file),
    ]


async def _enlarge_thread_pool(app: web.Application) -> None:
    """Keep requests that wait for a snapshot or the model from delaying all others."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREAD_COUNT))


def _send_static_file(site: Site, request: PageRequest) -> web.Response:
    return _create_file_response(request.path_parameters["path"])


def _create_file_response(path: str) -> web.Response:
    file = package_files.files("cclh.console").joinpath("static", *path.split("/"))
    if path == "report.css":
        text = rendering.render_template("style.css.j2")
    elif file.is_file():
        text = file.read_text("utf-8")
    else:
        raise IncidentNotFoundError("the console has no such file")
    return web.Response(
        text=text,
        content_type=_CONTENT_TYPES[path.rpartition(".")[2]],
        headers={"Cache-Control": "private, max-age=86400"},  # the path changes with each launch
    )


def _show_missing_page(site: Site, request: PageRequest) -> web.Response:
    raise IncidentNotFoundError("the console has no such page")
