"""Runs scenarios, each in its own namespace, for the benchmark and the end-to-end tests."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from lab.cluster import Cluster
from lab.scenarios import traffic
from lab.scenarios.application import Application
from lab.scenarios.catalog import Scenario

# The start of the pods is kept out of the baseline.
WARM_UP_SECONDS = 15
BASELINE_SECONDS = 60
# A fault lasts at least this long, and until it is verified.
FAULT_SECONDS = 50
_VERIFY_TIMEOUT_SECONDS = 100
_VERIFY_INTERVAL_SECONDS = 5


class Run:
    """One execution of a scenario. After a step has failed, `error` is set."""

    def __init__(self, cluster: Cluster, scenario: Scenario) -> None:
        self.scenario = scenario
        self.application = Application(cluster, scenario.components)
        self.error: Exception | None = None
        self.traffic: traffic.Traffic | None = None
        self.ready_at: datetime | None = None
        self.onset: datetime | None = None
        self.end: datetime | None = None
        self._is_closed = False

    def prepare_application(self) -> None:
        self.application.deploy_components()
        self.application.run_script(self.scenario.setup)
        self.application.wait_for_workloads()
        self.traffic = self.application.start_traffic()
        self.ready_at = datetime.now(UTC)

    def inject_change(self, fault_seconds: float = FAULT_SECONDS) -> None:
        """Apply the change, and return once it has verifiably taken effect. It stays active."""
        self.onset = datetime.now(UTC).replace(microsecond=0)
        self.application.run_script(self.scenario.inject)
        self.traffic.address = self.application.resolve_ingress()
        # Counted from now, since the script can take 20 s on a busy machine.
        deadline = time.monotonic() + max(fault_seconds, _VERIFY_TIMEOUT_SECONDS)
        time.sleep(fault_seconds)
        is_late = False
        while problem := self._find_missing_effect():
            is_late = True
            if time.monotonic() > deadline:
                raise RuntimeError(f"{self.scenario.name} did not take effect: {problem}")
            time.sleep(_VERIFY_INTERVAL_SECONDS)
        if is_late:  # on a busy machine, the window would otherwise end as the fault begins
            time.sleep(fault_seconds)
        self.end = datetime.now(UTC).replace(microsecond=0)

    def _find_missing_effect(self) -> str | None:
        onset_time, effect = self.onset.timestamp(), self.scenario.request_effect
        before = self.traffic.list_outcomes(onset_time - BASELINE_SECONDS, onset_time)
        after = self.traffic.list_outcomes(onset_time, time.time())
        if not traffic.has_effect(effect, before, after):
            return (
                f"expected requests to {effect}; {traffic.count_failures(before)} of {len(before)} "
                f"failed before the onset, {traffic.count_failures(after)} of {len(after)} after"
            )
        try:
            self.application.run_script(self.scenario.verify)
        except RuntimeError as error:
            return str(error)
        return None

    def stop_traffic(self) -> None:
        if self.traffic:
            self.traffic.stop_requests()

    def close(self) -> None:
        """Revert the change and delete the namespace. Later calls do nothing."""
        if self._is_closed:
            return
        self._is_closed = True
        self.stop_traffic()
        try:
            if self.onset:
                self.application.run_script(self.scenario.revert)
        finally:
            self.application.delete_namespace()


def run_step(runs: Sequence[Run], step: Callable[[Run], None], thread_count: int = 64) -> None:
    """Call `step` concurrently for each run without an error, and store any error in its run."""

    def call_step(run: Run) -> None:
        try:
            step(run)
        except Exception as error:
            run.error = error

    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(call_step, [run for run in runs if not run.error]))


@contextlib.contextmanager
def prepare_runs(cluster: Cluster, scenarios: Sequence[Scenario]) -> Iterator[list[Run]]:
    """Deploy the applications of `scenarios` and start their traffic. Closes the runs on exit."""
    runs = [Run(cluster, scenario) for scenario in scenarios]
    with contextlib.ExitStack() as stack:
        for run in runs:
            stack.callback(run.close)
        run_step(runs, Run.prepare_application)
        yield runs


def wait_for_baseline(baseline_seconds: float = BASELINE_SECONDS) -> None:
    time.sleep(WARM_UP_SECONDS + baseline_seconds)
