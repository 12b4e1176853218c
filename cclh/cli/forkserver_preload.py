"""Imported only by the fork server of `diagnosis_pool`, so that its workers share one torch.

It must not import polars, whose thread pool deadlocks in a forked process.
"""

import atexit
import gc
import importlib
import os
import signal
import sys
from types import TracebackType

from cclh.utils.torch_startup import block_triton_import, limit_inference_threads


def _print_exception(
    error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    """Omit the ConnectionError that occurs if the main process exits while torch is imported."""
    if not isinstance(error, ConnectionError):
        sys.__excepthook__(error_type, error, traceback)


sys.excepthook = _print_exception
signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process stops the workers
os.environ["POLARS_MAX_THREADS"] = "1"  # the workers already occupy every core
block_triton_import()
limit_inference_threads()
gc.disable()  # until a worker has loaded its model
importlib.import_module("torch")
# Unloading torch would keep the command's standard output open after it has exited.
atexit.register(os._exit, 0)
