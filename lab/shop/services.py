"""One of the shop's services, chosen by OTEL_SERVICE_NAME.

SHOP_BUG injects a bad release: `errors` fails half of the requests, `slow` adds 300 ms to each.
SHOP_PROCESSING_SECONDS overrides the processing time, and SHOP_START_SECONDS delays the start.
"""

import contextlib
import logging
import os
import random
import signal
import sys
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import prometheus_client
from opentelemetry import propagate

import telemetry
from clients import call_service, query_database

# Processing time per request. It is spent sleeping, to save CPU, and under a lock, so that a surge
# causes queueing.
PROCESSING_SECONDS = {
    "frontend": 0.05,
    "catalog": 0.012,
    "cart": 0.008,
    "checkout": 0.02,
    "payment": 0.025,
    "shipping": 0.015,
}
ROUTES = {
    "frontend": {
        "/product": [partial(call_service, "catalog", "/item")],
        "/basket": [partial(call_service, "cart", "/add")],
        "/buy": [partial(call_service, "checkout", "/order")],
    },
    "checkout": {
        "/order": [
            partial(call_service, "cart", "/contents"),
            partial(call_service, "catalog", "/price"),
            partial(call_service, "payment", "/charge"),
            partial(call_service, "shipping", "/quote"),
        ]
    },
    "catalog": {"/item": [partial(query_database, "GET", "item")], "/price": []},
    "cart": {
        "/add": [partial(query_database, "INCR", "cart")],
        "/contents": [partial(query_database, "GET", "cart")],
    },
    "payment": {"/charge": []},
    "shipping": {"/quote": []},
}
SERVICE = os.environ["OTEL_SERVICE_NAME"]
BUG = os.environ.get("SHOP_BUG")
REQUEST_SECONDS = float(os.environ.get("SHOP_PROCESSING_SECONDS", PROCESSING_SECONDS[SERVICE]))

log = logging.getLogger(SERVICE)
worker_lock = threading.Lock()


def handle_route(route: str) -> int:
    with worker_lock:
        time.sleep(REQUEST_SECONDS * random.lognormvariate(0, 0.2))
    if BUG == "slow":
        time.sleep(0.3)
    if BUG == "errors" and random.random() < 0.5:
        log.error("unhandled exception in %s: KeyError: 'currency'", route)
        return 500
    if random.random() < 0.02:  # background warnings, as in a healthy production system
        log.warning("session %d has expired, starting a new one", random.randrange(10**6))
    try:
        for call_dependency in ROUTES[SERVICE][route]:
            call_dependency()
    except ConnectionError as error:
        log.error("%s", error)
        return 502
    return 200


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/metrics":
            self.send_body(200, prometheus_client.generate_latest(telemetry.registry))
        elif self.path in ROUTES[SERVICE]:
            start_time = time.monotonic()
            with telemetry.measure_request(
                self.path, parent=propagate.extract(self.headers)
            ) as outcome:
                outcome.status = handle_route(self.path)
            self.send_body(outcome.status)
            duration_ms = 1000 * (time.monotonic() - start_time)
            log.info("served %s with %d in %.0f ms", self.path, outcome.status, duration_ms)
        else:
            self.send_body(200 if self.path == "/ready" else 404)

    def send_body(self, status: int, body: bytes = b"") -> None:
        with contextlib.suppress(ConnectionError):  # the client timed out
            self.send_response_only(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    telemetry.configure_telemetry()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    log.info("starting %s release %s", SERVICE, os.environ.get("SHOP_RELEASE", "1"))
    time.sleep(float(os.environ.get("SHOP_START_SECONDS", 0)))
    Server(("", 8080), Handler).serve_forever()
