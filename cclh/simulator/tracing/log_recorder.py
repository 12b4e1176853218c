"""Decides which log statements a traced request executes, and collects their lines."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cclh.simulator.fault_propagation import AVAILABILITY_THRESHOLD, FaultPropagation
from cclh.simulator.state import SimulationState
from cclh.utils.arrays import Bools, Floats, Ints

WORDS = (
    "load", "find", "save", "check", "update", "query", "return", "begin", "finish", "cache",
    "item", "order", "account", "record", "list", "value", "entry", "batch", "label", "route",
    "price", "state", "table", "result", "input", "field", "index", "page",
)  # fmt: skip


class _Watchdog:
    """Errors that consumers log while no messages arrive. Guesses."""

    CASE_PROBABILITY = 0.7
    WORKLOAD_PROBABILITY = 0.7
    LOAD_THRESHOLD = (0.1, 0.5)
    LINES_PER_TICK = 3


class _Logging:
    """Which log statements exist. A threshold applies to a uniform draw. Guesses."""

    EARLY_EXIT_PROBABILITY = 0.4
    FAILURE_PROBABILITY = 0.85
    MIN_VERBOSITY = 0.35  # for a handler's first statement
    BENIGN_ERROR_PROBABILITY = 0.02
    BENIGN_ERROR_PROBABILITY_IN_BRANCH = 0.25
    LOOP_THRESHOLD = 0.85
    LOOP_EXIT_PROBABILITY = 0.3
    CALL_ERROR_THRESHOLD = 0.4
    WORD_COUNT = (4, 8)


class _Statement:
    """IDs of log statements. They are negative, as a step uses its position as its ID."""

    START = -1
    FAILURE = -2
    EARLY_EXIT = -3
    COMPLETION = -4
    WATCHDOG = -5
    OPERATION_STRIDE = 10  # separates the IDs of different operations


class LogRecorder:
    """`draws` has uniform values for each workload, as [steps + 1, 3], that select its statements.

    The last row is the handler's. A statement with a draw below `verbosity` exists.
    """

    def __init__(self, state: SimulationState, verbosity: float, draws: Sequence[Floats]) -> None:
        self._state, self._verbosity, self._draws = state, verbosity, draws
        self._lines: list[tuple[Floats, Ints, Ints]] = []
        self._texts: dict[tuple[int, int, str], int] = {}

    def log_start(self, workload_index: int, operation: Ints, pod: Ints, time: Floats) -> None:
        if self._draws[workload_index][-1, 0] < max(self._verbosity, _Logging.MIN_VERBOSITY):
            self._log_per_operation(workload_index, _Statement.START, operation, pod, time)

    def log_early_exit(self, workload_index: int, pod: Ints, time: Floats) -> None:
        if self._draws[workload_index][-1, 1] < _Logging.EARLY_EXIT_PROBABILITY:
            self._log_statement(workload_index, _Statement.EARLY_EXIT, "ERROR", pod, time)

    def log_failure(self, workload_index: int, pod: Ints, time: Floats) -> None:
        if self._draws[workload_index][-1, 2] < _Logging.FAILURE_PROBABILITY:
            self._log_statement(workload_index, _Statement.FAILURE, "ERROR", pod, time)

    def log_completion(self, workload_index: int, operation: Ints, pod: Ints, time: Floats) -> None:
        self._log_per_operation(workload_index, _Statement.COMPLETION, operation, pod, time)

    def log_step(
        self,
        workload_index: int,
        position: int,
        pod: Ints,
        time: Floats,
        seconds: Floats,
        failed: Bools,
    ) -> None:
        """Log the step at `position`, which starts at `time` and takes `seconds`."""
        state = self._state
        if not state.profile.has_logs:
            return
        log_draw, loop_draw, level_draw = self._draws[workload_index][position]
        if log_draw < self._verbosity:
            # Healthy systems log errors too, mostly on their less usual branches.
            is_benign_error = level_draw < (
                _Logging.BENIGN_ERROR_PROBABILITY_IN_BRANCH
                if state.system.workloads[workload_index].steps[position].probability < 1
                else _Logging.BENIGN_ERROR_PROBABILITY
            )
            repeats = (
                state.rng.geometric(_Logging.LOOP_EXIT_PROBABILITY, len(pod)) - 1
                if loop_draw > _Logging.LOOP_THRESHOLD
                else 1
            )
            level = "ERROR" if is_benign_error else "INFO"
            self._log_statement(
                workload_index, position, level, np.repeat(pod, repeats), np.repeat(time, repeats)
            )
        if level_draw > _Logging.CALL_ERROR_THRESHOLD and failed.any():
            self._log_statement(
                workload_index, position, "ERROR call", pod[failed], (time + seconds)[failed]
            )

    def log_watchdog_errors(self, propagation: FaultPropagation) -> None:
        """In some cases, log errors from running consumers while their input rate is low."""
        state, rng = self._state, self._state.rng
        if not (state.profile.topic_fraction and rng.sample_bernoulli(_Watchdog.CASE_PROBABILITY)):
            return
        for workload_index, workload in enumerate(state.system.workloads):
            pods = propagation.workload_pods[workload_index]
            if (
                workload.runs_code
                and workload.depth
                and rng.sample_bernoulli(_Watchdog.WORKLOAD_PROBABILITY)
            ):
                has_low_input = propagation.relative_load[pods] < rng.uniform(
                    *_Watchdog.LOAD_THRESHOLD
                )
                is_available = (
                    propagation.ready[pods] * (1 - propagation.down[pods]) > AVAILABILITY_THRESHOLD
                )
                pod, tick = (
                    np.repeat(indices, _Watchdog.LINES_PER_TICK)
                    for indices in np.nonzero(has_low_input & is_available)
                )
                time = state.times[tick] + rng.uniform(0, state.tick_seconds, len(tick))
                self._log_statement(workload_index, _Statement.WATCHDOG, "ERROR", pods[pod], time)

    def _log_per_operation(
        self, workload_index: int, statement_id: int, operation: Ints, pod: Ints, time: Floats
    ) -> None:
        """Log a distinct INFO statement for each operation."""
        if self._state.profile.has_logs:
            for index in range(len(self._state.system.workloads[workload_index].operation_mix)):
                mask = operation == index
                operation_statement_id = statement_id - _Statement.OPERATION_STRIDE * (index + 1)
                self._log_statement(
                    workload_index, operation_statement_id, "INFO", pod[mask], time[mask]
                )

    def _log_statement(
        self, workload_index: int, statement_id: int, level: str, pod: Ints, time: Floats
    ) -> None:
        if (
            len(pod)
            and self._state.profile.has_logs
            and self._state.system.workloads[workload_index].runs_code
        ):
            text = self._texts.setdefault((workload_index, statement_id, level), len(self._texts))
            self._lines.append((time, pod, np.full(len(pod), text)))

    def build_table(self) -> pl.DataFrame:
        """Return the logs table, with `time` in seconds from the onset and random text."""
        empty_columns = np.empty(0), np.empty(0, dtype=int), np.empty(0, dtype=int)
        time, pod, text = map(np.concatenate, zip(empty_columns, *self._lines, strict=True))
        word_indices = self._state.rng.integers(
            len(WORDS), size=(len(self._texts), max(_Logging.WORD_COUNT))
        )
        texts = [
            " ".join([level, *(WORDS[index] for index in indices[:word_count])])
            for (_, _, level), indices in zip(self._texts, word_indices.tolist(), strict=True)
            for word_count in [self._state.rng.sample_integer(*_Logging.WORD_COUNT)]
        ]
        lines = pl.Series(texts, dtype=pl.String).gather(text)
        return pl.DataFrame(
            {"time": time, "instance": self._state.get_pod_names(pod), "line": lines}
        )
