"""Stores Chaos Mesh experiments that no campaign created as labeled cases.

Their objects are only read. The result is reported in an Event on each object.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from cclh import errors
from cclh.api import campaign, meta
from cclh.api.enums import EntityKind
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes import resource_client
from cclh.operator.campaigns import chaos_mesh, effects
from cclh.operator.campaigns.cluster_client import ClusterClient
from cclh.snapshot import labels, tables
from cclh.storage import dataset_keys, snapshot_store

# Derived: the defaults of a campaign.
_SETTLE_DURATION = timedelta(seconds=campaign.CampaignTimings().settle_seconds)
_ONE_SHOT_FAULT_DURATION = timedelta(seconds=campaign.CampaignTimings().fault_seconds)
# Guesses.
POLL_SECONDS = 10
_MIN_BASELINE_DURATION = timedelta(seconds=60)
_MIN_FAULT_DURATION = timedelta(seconds=10)
# Derived: Kubernetes deletes Events after an hour, so older disturbances cannot be detected.
_MAX_EXPERIMENT_AGE = timedelta(hours=1)

logger = logging.getLogger(__name__)


@dataclass
class _ObservedExperiment:
    """The last observed state of an experiment, which users often end by deleting its object."""

    experiment: chaos_mesh.Experiment
    observed_at: datetime
    is_deleted: bool = False
    is_evaluated: bool = False

    def get_active_interval(self, namespace: str) -> tuple[datetime, datetime] | None:
        return self.experiment.get_active_interval(namespace, self.observed_at)


class ExperimentObserver:
    """A periodic task: each call polls Chaos Mesh and evaluates the experiments that have ended."""

    def __init__(
        self,
        cluster_client: ClusterClient,
        snapshot_store: snapshot_store.SnapshotStore,
        clock: Callable[[], datetime] = meta.get_current_time,
    ) -> None:
        self._cluster_client, self._snapshot_store = cluster_client, snapshot_store
        self._clock = clock
        self._observations: dict[str, _ObservedExperiment] = {}  # by UID

    def __call__(self) -> None:
        namespaces = self._cluster_client.list_opted_in_namespaces()
        self._update_observations(self._cluster_client.list_experiments(*namespaces))
        for observation in self._observations.values():
            experiment = observation.experiment
            if experiment.campaign or observation.is_evaluated:
                continue
            record = next((record for record in experiment.records if record.applied_at), None)
            if record and record.namespace and record.namespace in namespaces:
                try:
                    self._evaluate_experiment(observation, record.namespace)
                except errors.CclhError as error:
                    logger.warning("%s: %s; will retry", experiment.metadata.key, error)

    def _update_observations(self, experiments: Iterable[chaos_mesh.Experiment]) -> None:
        now = self._clock()
        for experiment in experiments:
            observation = self._observations.setdefault(
                experiment.metadata.uid, _ObservedExperiment(experiment, now)
            )
            observation.experiment, observation.observed_at = experiment, now
        for uid, observation in list(self._observations.items()):
            observation.is_deleted = observation.observed_at < now
            if observation.observed_at < now - _MAX_EXPERIMENT_AGE:
                del self._observations[uid]

    def _evaluate_experiment(self, observation: _ObservedExperiment, namespace: str) -> None:
        """Once the fault has ended and settled, store or skip it and record an Event."""
        experiment, now = observation.experiment, self._clock()
        onset, end = self._get_fault_interval(observation)
        if onset < now - _MAX_EXPERIMENT_AGE or now < end + _SETTLE_DURATION:
            return
        key_prefix = dataset_keys.get_dataset_prefix(namespace, dataset_keys.OBSERVED)
        key = f"{key_prefix}/{experiment.metadata.name[:100]}-{experiment.metadata.uid[:8]}"
        if f"{key}.{labels.LABELS_FILE_NAME}" not in self._snapshot_store.list_paths(key_prefix):
            try:
                reason, message = (
                    ConditionReason.STORED,
                    self._store_case(experiment, namespace, key, onset, end),
                )
            except snapshot_store.ObjectNotFoundError:
                raise
            except errors.InputError as error:
                reason, message = (
                    ConditionReason.SET_ASIDE,
                    f"Not stored as a labeled case: {error}.",
                )
            client = resource_client.ResourceClient(
                self._cluster_client.api, experiment.resource_type
            )
            client.record_event(experiment.metadata, reason, message, is_normal=True)
        observation.is_evaluated = True

    def _get_fault_interval(self, observation: _ObservedExperiment) -> tuple[datetime, datetime]:
        """Return (onset, end) of the fault, at most the configured `window.afterSeconds` apart."""
        experiment, window = observation.experiment, self._cluster_client.settings.backends.window
        onset = min(record.applied_at for record in experiment.records if record.applied_at)
        ends = [onset + timedelta(seconds=window.after_seconds)]
        if experiment.is_one_shot:
            ends.append(onset + _ONE_SHOT_FAULT_DURATION)
        else:
            ends += [record.recovered_at for record in experiment.records if record.recovered_at]
            ends += [observation.observed_at] if observation.is_deleted else []
        return onset, min(ends)

    def _store_case(
        self,
        experiment: chaos_mesh.Experiment,
        namespace: str,
        key: str,
        onset: datetime,
        end: datetime,
    ) -> str:
        """Store `experiment` as a labeled case under `key`, and return the message for its Event.

        Raises InputError if no single label is correct for it.
        """
        if experiment.failure_type is None:
            raise errors.InputError(
                f"this {experiment.resource_type.name} combines several fault types, "
                "or has one without a label"
            )
        start, end = self._exclude_other_experiments(experiment, namespace, onset, end)
        elapsed = self._clock() - (end + _SETTLE_DURATION)
        snapshot = self._cluster_client.collect_case(namespace, start, onset, end, elapsed)
        culprit = _resolve_culprit(experiment, namespace, snapshot)
        if disturbance := effects.find_disturbance(snapshot, is_healthy=False):
            raise errors.InputError(disturbance)
        effect = effects.find_effect(snapshot, culprit, experiment.failure_type)
        if effect is None:
            raise errors.InputError(f"no effect measured on {culprit}")
        label = labels.Label(key, culprit, experiment.failure_type, detail=str(effect))
        self._snapshot_store.save_case(snapshot, label)
        return f"Stored as a labeled case, {experiment.failure_type} on {culprit}: {effect}."

    def _exclude_other_experiments(
        self, experiment: chaos_mesh.Experiment, namespace: str, onset: datetime, end: datetime
    ) -> tuple[datetime, datetime]:
        """Return (start, end) of the case's window, narrowed to overlap no other experiment.

        Raises InputError if too little of the baseline or of the fault remains.
        """
        window = self._cluster_client.settings.backends.window
        start = onset - timedelta(seconds=window.baseline_seconds)
        latest_start = max(start, onset - _MIN_BASELINE_DURATION)
        for other in self._observations.values():
            if other.experiment is experiment:
                continue
            if interval := other.get_active_interval(namespace):
                other_start, other_end = interval
                if other_start > onset:
                    end = min(end, other_start)
                else:
                    start = max(start, other_end + _SETTLE_DURATION)
        if start > latest_start:
            raise errors.InputError(
                f"another experiment left a baseline under {(onset - latest_start).seconds} s"
            )
        if end < onset + _MIN_FAULT_DURATION:
            raise errors.InputError(
                f"the experiment ran in isolation for less than {_MIN_FAULT_DURATION.seconds} s"
            )
        return start, end


def _resolve_culprit(
    experiment: chaos_mesh.Experiment, namespace: str, snapshot: tables.Snapshot
) -> str:
    """Return the pod that `experiment` targeted, or the workload if it targeted all its pods."""
    records = [record for record in experiment.records if record.applied_at]
    target_names = {record.pod for record in records}
    # Exclude pods created after the onset, such as the replacements of killed pods.
    baseline_entities = snapshot.metrics.filter(pl.col("time") < snapshot.onset)["entity"]
    pods = snapshot.instances.filter(
        pl.col("name").is_in({*baseline_entities.unique(), *target_names}), kind=EntityKind.POD
    )
    if all(record.namespace == namespace for record in records):
        if len(target_names) == 1 and target_names <= set(pods["name"]):
            return records[0].pod
        for workload, pod_names in (
            pods.drop_nulls("workload").group_by("workload").agg("name").rows()
        ):
            if target_names == set(pod_names):
                return str(workload)
    raise errors.InputError(
        f"experiment {experiment.metadata.name} targets pods [{', '.join(sorted(target_names))}]; "
        f"expected one pod, or all pods of one workload, in namespace {namespace}"
    )
