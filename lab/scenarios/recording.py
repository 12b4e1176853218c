"""Records scenarios as a labelled data set, through cclh's own collectors."""

import itertools
import shutil
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from cclh.clients.kubernetes.kubeconfig import load_credentials
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.core.settings import CollectorSettings
from cclh.collectors.snapshot_collector import collect_snapshot
from cclh.snapshot import labels
from cclh.snapshot.serialization import write_snapshot
from lab.cluster import Cluster
from lab.datasets import read_existing_labels
from lab.scenarios import runner
from lab.scenarios.catalog import Scenario

# Measured: an idle namespace takes about 0.04 cores, so this leaves a margin on two cores.
BATCH_SIZE = 30
DUMPED_KINDS = (
    "all,controllerrevisions,endpointslices,ingresses,networkpolicies,configmaps,serviceaccounts,"
    "resourcequotas,limitranges,persistentvolumeclaims,persistentvolumes,storageclasses,nodes,events"
)


class Recorder:
    """Adds cases to the data set `directory`, and their raw objects to DIRECTORY-objects."""

    def __init__(self, cluster: Cluster, directory: Path) -> None:
        self.cluster, self.directory = cluster, directory
        self.objects_directory = directory.with_name(f"{directory.name}-objects")
        for path in (directory, self.objects_directory):
            path.mkdir(parents=True, exist_ok=True)
        self.labels = {label.case: label for label in read_existing_labels(directory)}
        # Collection is CPU-intensive, and other scenarios may still be running.
        self._lock = threading.Lock()

    def record_scenarios(self, scenarios: Sequence[Scenario]) -> list[str]:
        """Record `scenarios`, and return the names of those that failed to run."""
        shared = [scenario for scenario in scenarios if not scenario.is_exclusive]
        exclusive = [scenario for scenario in scenarios if scenario.is_exclusive]
        # Interleaved, so that the few expensive applications do not start together.
        batch_count = -(-len(shared) // BATCH_SIZE)
        batches = [shared[index::batch_count] for index in range(batch_count)]
        runs = itertools.chain(*map(self._record_batch, filter(None, [*batches, exclusive])))
        return [run.scenario.name for run in runs if run.error]

    def _record_batch(self, scenarios: Sequence[Scenario]) -> list[runner.Run]:
        with runner.prepare_runs(self.cluster, scenarios) as runs:
            runner.wait_for_baseline()
            thread_count = 1 if scenarios[0].is_exclusive else len(runs)
            runner.run_step(runs, self._record_run, thread_count)
        for run in runs:
            print(f"{run.scenario.name}: {run.error or 'recorded'}", file=sys.stderr)
        return runs

    def _record_run(self, run: runner.Run) -> None:
        try:
            run.inject_change()
            with self._lock:
                self.save_run(run, run.scenario.name)
        finally:
            run.close()

    def save_run(
        self, run: runner.Run, case: str, baseline_seconds: int = runner.BASELINE_SECONDS
    ) -> None:
        """Collect the namespace of `run` up to now, and store it as `case`, replacing any other."""
        window = {"window": {"baselineSeconds": baseline_seconds}}
        snapshot = collect_snapshot(
            CollectionRequest(run.application.namespace, run.onset),
            CollectorSettings.model_validate(self.cluster.settings | window),
            credentials=load_credentials(None, None),
        )
        objects = run.application.run_kubectl(
            "get", DUMPED_KINDS, "--output=json", "--show-managed-fields"
        )
        (self.objects_directory / f"{case}.json").write_text(objects)
        shutil.rmtree(self.directory / case, ignore_errors=True)
        write_snapshot(snapshot, self.directory / case)
        expected = run.scenario.expected
        columns = expected.model_dump() if expected else {"culprit": None}
        self.labels[case] = labels.Label(case, detail=run.scenario.detail, **columns)
        labels.write_labels(list(self.labels.values()), self.directory)
