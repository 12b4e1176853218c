"""`cclh mcp`: serves the Model Context Protocol on standard input and output."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from cclh.cli import cluster_options, common

if TYPE_CHECKING:
    from cclh.mcp_server.service import ToolService
    from cclh.model.predictor import Model


@cluster_options.add_connection_options
def serve_mcp(
    model: common.ModelFile = None,
    error_catalog: common.ErrorCatalogFile = None,
    *,
    create_options: cluster_options.OptionsFactory,
) -> None:
    """Serve read-only tools to an assistant over MCP.

    An MCP client starts this command, and talks to it on standard input and output.
    """
    from cclh.mcp_server.runner import ToolRunner
    from cclh.mcp_server.tools import ToolServer

    def create_service(get_model: Callable[[], Model]) -> ToolService:
        from cclh.diagnosis.error_messages.catalog import load_catalog
        from cclh.mcp_server.service import ToolService

        return ToolService(create_options(), load_catalog(error_catalog), get_model)

    def load_model() -> Model:
        from cclh.cli import model_loading

        return model_loading.load_model_without_gc(model)

    if sys.stdin.isatty():
        print("Waiting for an MCP client on standard input. Ctrl-D exits.", file=sys.stderr)
    runner = ToolRunner(create_service, load_model)
    try:
        ToolServer(runner).run()
    finally:
        runner.stop_loading()
