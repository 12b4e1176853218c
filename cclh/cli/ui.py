"""`cclh ui`: serves the incident console on loopback."""

import functools
import secrets
import socket
import threading
from pathlib import Path
from typing import Annotated

import typer

from cclh.cli import cluster_options, common
from cclh.errors import InputError

_HOST = "127.0.0.1"


@cluster_options.add_connection_options
def serve_console(
    directory: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DIRECTORY]", help="Directory of snapshots. Default: read the cluster."
        ),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Port on 127.0.0.1. 0 selects a free one.")
    ] = 0,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the URL; do not open a browser.")
    ] = False,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="Namespace to show first. Separate several with commas to name those that you "
            "may read, if you may not list namespaces.",
        ),
    ] = None,
    model: common.ModelFile = None,
    error_catalog: common.ErrorCatalogFile = None,
    *,
    create_options: cluster_options.OptionsFactory,
) -> None:
    """Open the incident console in a browser, for a cluster or a directory of snapshots."""
    from cclh.clients.kubernetes.paths import validate_namespace
    from cclh.clients.kubernetes.user_client import UserClient
    from cclh.diagnosis.error_messages.catalog import load_catalog

    options = create_options()
    if directory and not directory.is_dir():
        from cclh.snapshot.serialization import format_import_hint

        hint = format_import_hint(directory) if directory.exists() else ""
        raise InputError(f"{directory} is not a directory{hint}")
    if directory and (namespace or options.kubeconfig or options.context):
        raise InputError("--namespace, --kubeconfig and --context do not go with a directory")
    if model and not model.is_file():
        raise InputError(f"--model {model}: no such file")
    namespaces = [name.strip() for name in namespace.split(",")] if namespace else []
    for name in namespaces:
        validate_namespace(name)
    catalog = load_catalog(error_catalog) if error_catalog else None
    client = None if directory else UserClient(options.kubeconfig, options.context)

    # The browser's request waits in the socket's backlog while the rest is imported.
    with _open_listener(port) as listener:
        token, launch_code = secrets.token_hex(16), None if no_browser else secrets.token_hex(16)
        query = f"?namespace={namespaces[0]}" if len(namespaces) == 1 else ""
        origin = f"http://{_HOST}:{listener.getsockname()[1]}"
        print(f"{origin}/{token}/{query}", flush=True)
        typer.echo("Anyone on this machine with this URL acts as you. Ctrl+C stops it.", err=True)
        if launch_code:
            import webbrowser

            # Other users can read the browser's command line, so it must not have the token.
            url = f"{origin}/launch/{launch_code}/{query}"
            # A browser that runs in the terminal blocks until it exits.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

        from cclh.cli import model_loading
        from cclh.console import app, launch, workspaces
        from cclh.console.pages.site import Site
        from cclh.console.sources import cluster, records
        from cclh.console.sources.directory import DirectorySource

        load_model = functools.partial(model_loading.load_model_without_gc, model)
        store = workspaces.WorkspaceStore(load_model, catalog)
        source: records.IncidentSource
        if client:
            source = cluster.ClusterSource(client, options, store, namespaces)
        else:
            assert directory
            source = DirectorySource(directory, store)
        code = launch.LaunchCode(launch_code) if launch_code else None
        app.serve_site(Site(source, store, token), listener, code)


def _open_listener(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise InputError(f"cannot listen on --port {port}: {error.strerror}") from error
