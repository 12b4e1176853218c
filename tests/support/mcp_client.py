"""Runs `cclh mcp` as a subprocess, and calls it with the SDK's client from synchronous tests."""

import contextlib
import functools
import json
import os
import sys

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

CCLH = (sys.executable, "-c", "from cclh.cli.main import main; main()")
_TIMEOUT_SECONDS = 300


class McpClient:
    """`progress` has the progress messages of the last call."""

    def __init__(self, portal, client):
        self._portal, self._client = portal, client
        self.instructions, self.progress = client.instructions, []

    def list_tools(self):
        return self._portal.call(self._client.list_tools).tools

    def call_tool(self, tool, /, **arguments):
        """Return the structured result, which the SDK has validated against the tool's schema."""
        result = self._send_call(tool, arguments)
        [content] = result.content
        assert not result.is_error, content.text
        assert json.loads(content.text) == result.structured_content
        return result.structured_content

    def get_tool_error(self, tool, /, **arguments):
        result = self._send_call(tool, arguments)
        assert result.is_error
        return result.content[0].text

    def _send_call(self, tool, arguments):
        async def record_progress(progress, total, message):
            self.progress.append(message)

        self.progress.clear()
        call = functools.partial(self._client.call_tool, progress_callback=record_progress)
        return self._portal.call(call, tool, arguments)


@contextlib.contextmanager
def run_mcp_server(*options, program=CCLH, cwd=None, stderr=None, mode="auto"):
    """Yield a client of `program mcp options`. `stderr` is a file for the server's log."""
    command, *arguments = map(str, (*program, "mcp", *options))
    parameters = StdioServerParameters(command=command, args=arguments, env={**os.environ}, cwd=cwd)
    transport = stdio_client(parameters, stderr or sys.__stderr__)
    client = Client(transport, read_timeout_seconds=_TIMEOUT_SECONDS, mode=mode)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield McpClient(portal, client)
