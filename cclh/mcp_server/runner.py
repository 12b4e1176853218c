"""Runs the blocking `ToolService` for the server's event loop, and encodes results and errors.

The service and the model take seconds to import, so both load in the background.
"""

import asyncio
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING

from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent

from cclh.errors import CclhError
from cclh.mcp_server.results import ToolResult
from cclh.utils.text import truncate_text

if TYPE_CHECKING:
    from cclh.collectors.live.collection import Reporter
    from cclh.mcp_server.service import ToolService
    from cclh.model.predictor import Model

_MAX_ERROR_LENGTH = 1500  # a guess: an error may name a cause, a response and a hint


class ToolRunner:
    """`create_service` receives a function that waits for the result of `load_model`."""

    def __init__(
        self,
        create_service: Callable[[Callable[[], Model]], ToolService],
        load_model: Callable[[], Model],
    ) -> None:
        self._create_service, self._load_model = create_service, load_model
        # With one worker, the service is ready first, and collects while the model loads.
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="load")
        self._futures: tuple[Future[ToolService], Future[Model]] | None = None

    def start_loading(self) -> Future[ToolService]:
        """Begin to load the service and the model, unless that has begun. Call it on the loop."""
        if self._futures is None:
            self._futures = (
                self._executor.submit(self._create_service, self._wait_for_model),
                self._executor.submit(self._load_model),
            )
        return self._futures[0]

    def _wait_for_model(self) -> Model:
        assert self._futures
        return self._futures[1].result()

    def stop_loading(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    async def run_tool(
        self, context: Context, function: Callable[[ToolService, Reporter], ToolResult]
    ) -> CallToolResult:
        """Call `function` in a thread. Once cancelled, it ends when it next reports progress."""
        service_future, loop = self.start_loading(), asyncio.get_running_loop()
        stage_numbers, is_finished = itertools.count(1), threading.Event()

        def report_progress(message: str) -> None:
            if is_finished.is_set():
                raise asyncio.CancelledError
            notification = context.report_progress(next(stage_numbers), message=message)
            asyncio.run_coroutine_threadsafe(notification, loop).result()

        def run_function() -> ToolResult:
            wait([service_future])  # the import below must not race with the service's own
            from cclh.mcp_server.sanitization import quote_text, sanitize_result

            try:
                return sanitize_result(function(service_future.result(), report_progress))
            except (CclhError, OSError) as error:
                raise ToolError(truncate_text(quote_text(str(error)), _MAX_ERROR_LENGTH)) from None

        try:
            result = await asyncio.to_thread(run_function)
        finally:
            is_finished.set()
        return CallToolResult(
            content=[TextContent(type="text", text=result.model_dump_json(exclude_none=True))],
            structured_content=result.model_dump(mode="json", exclude_none=True),
        )
