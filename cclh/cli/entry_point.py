"""The `cclh` executable: runs a command, and exits without unloading torch."""

import atexit
import os
import sys

from cclh.cli.main import main


def run_command() -> None:
    """Run `main`. Unlike `main`, this changes how the process exits, so no library may call it.

    The destructors of torch's operator registry take longer than a diagnosis. They are skipped
    after the threads have been joined and the command's exit handlers have run.
    """
    exit_status: int | None = None

    @atexit.register  # handlers run in reverse order, so those of the command precede this one
    def exit_without_finalization() -> None:
        if exit_status is not None and "torch" in sys.modules:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(exit_status)

    try:
        main()
    except SystemExit as request:
        exit_status = request.code if isinstance(request.code, int) else None
        raise
