"""An open-loop load generator that sends SHOP_RATE requests per second.

A number in /tmp/surge multiplies the rate. It is a file because changing an environment variable
would trigger a rollout.
"""

import contextlib
import os
import random
import signal
import socket
import sys
import threading
import time
from pathlib import Path

RATE = float(os.environ["SHOP_RATE"])
SURGE_PATH = Path("/tmp/surge")


def send_request(address: str) -> None:
    route = random.choice(("/product", "/basket", "/buy"))
    with contextlib.suppress(OSError), socket.create_connection((address, 80), 5) as connection:
        connection.sendall(f"GET {route} HTTP/1.0\r\n\r\n".encode())
        connection.recv(4096)


def read_surge_factor() -> float:
    try:
        return float(SURGE_PATH.read_text())
    except OSError, ValueError:
        return 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    frontend = os.environ["FRONTEND_SERVICE_HOST"]
    while True:
        threading.Thread(target=send_request, args=(frontend,), daemon=True).start()
        time.sleep(random.uniform(0.2, 1.8) / (RATE * read_surge_factor()))
