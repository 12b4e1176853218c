"""Sends requests to an application from outside its namespace, and records their outcomes."""

import http.client
import itertools
import random
import statistics
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from lab.scenarios.catalog import RequestEffect

_TIMEOUT_SECONDS = 6
# Guesses: enough to tell a fault from one lost request, and from scheduling noise.
_MIN_FAILURE_COUNT = 3
_MIN_SLOWDOWN = 1.5


class Outcome(NamedTuple):
    start_time: float
    seconds: float
    is_success: bool


class Traffic:
    """An open-loop load generator that starts on construction.

    `routes` are (method, path) pairs. While `address` is None, every request fails, as it does at
    an ingress controller that has no backend.
    """

    def __init__(self, address: str | None, routes: Sequence[tuple[str, str]], rate: float) -> None:
        self.address = address
        self.outcomes: list[Outcome] = []
        self._stop_event = threading.Event()
        threading.Thread(target=self._send_requests, args=(routes, rate), daemon=True).start()

    def stop_requests(self) -> None:
        self._stop_event.set()

    def list_outcomes(self, start_time: float, end_time: float) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if start_time <= outcome.start_time < end_time]

    def _send_requests(self, routes: Sequence[tuple[str, str]], rate: float) -> None:
        for route in itertools.cycle(routes):
            if self._stop_event.wait(random.uniform(0.5, 1.5) / rate):
                return
            threading.Thread(target=self._send_request, args=route, daemon=True).start()

    def _send_request(self, method: str, path: str) -> None:
        start_time = time.time()
        is_success = bool(self.address) and self._is_served(method, path)
        self.outcomes.append(Outcome(start_time, time.time() - start_time, is_success))

    def _is_served(self, method: str, path: str) -> bool:
        connection = http.client.HTTPConnection(self.address, timeout=_TIMEOUT_SECONDS)
        try:
            connection.request(method, path)
            response = connection.getresponse()
            response.read()
            return response.status < 400
        except OSError, http.client.HTTPException:
            return False
        finally:
            connection.close()


def count_failures(outcomes: Sequence[Outcome]) -> int:
    return sum(not outcome.is_success for outcome in outcomes)


def has_effect(effect: RequestEffect, before: Sequence[Outcome], after: Sequence[Outcome]) -> bool:
    """Return whether the requests `after` a change show `effect`, and those `before` succeeded."""
    if not before or not after or count_failures(before) >= _MIN_FAILURE_COUNT:
        return False
    if effect == "slow":
        # The later half, because a rollout precedes the effect.
        seconds_before, seconds_after = (
            statistics.median(outcome.seconds for outcome in outcomes)
            for outcomes in (before, after[len(after) // 2 :])
        )
        return seconds_after >= _MIN_SLOWDOWN * seconds_before
    return (count_failures(after) >= _MIN_FAILURE_COUNT) == (effect == "fail")
