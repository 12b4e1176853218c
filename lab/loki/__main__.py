"""Runs the Loki fake. Usage: python -m lab.loki STATE_DIRECTORY ADDRESS PORT"""

import contextlib
import sys
import threading
import time
from pathlib import Path

from lab.loki.api import LokiServer
from lab.loki.shipper import LogShipper
from lab.loki.store import LogStore

POLL_INTERVAL_SECONDS = 1

state_directory, address, port = sys.argv[1:]
store = LogStore()
shipper = LogShipper(Path(state_directory), store)
threading.Thread(target=LokiServer((address, int(port)), store).serve_forever, daemon=True).start()
while True:
    # A pod's log directory can be deleted while it is being listed.
    with contextlib.suppress(FileNotFoundError):
        shipper.ship_new_lines()
    time.sleep(POLL_INTERVAL_SECONDS)
