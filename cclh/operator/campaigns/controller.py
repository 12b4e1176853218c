"""Registers the RCACampaign controller and the observer of external chaos experiments."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path

from cclh import errors
from cclh.api import campaign
from cclh.evaluation import case_results, datasets
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.model.predictor import Model
from cclh.operator.campaigns import external_experiments
from cclh.operator.campaigns.cluster_client import ClusterClient
from cclh.operator.campaigns.reconciler import CampaignReconciler
from cclh.operator.runtime.manager import Manager
from cclh.snapshot.labels import Label
from cclh.snapshot.tables import Snapshot
from cclh.storage.snapshot_store import SnapshotStore

logger = logging.getLogger(__name__)


def register_controller(
    manager: Manager,
    snapshot_store: SnapshotStore,
    collect_snapshot: Callable[..., Snapshot],
    resolve_model: Callable[[str], Model],
) -> None:
    """Register the controller. It also runs while campaigns are disabled, to report `Disabled`."""
    cluster_client = ClusterClient(manager.settings, manager.api, collect_snapshot)
    reconciler = CampaignReconciler(
        cluster_client, snapshot_store, functools.partial(is_misdiagnosed, resolve_model)
    )
    manager.register_reconciler(campaign.KIND, reconciler, workers=1)
    if manager.settings.campaigns.enabled:
        observer = external_experiments.ExperimentObserver(cluster_client, snapshot_store)
        manager.schedule_periodic_task(
            external_experiments.POLL_SECONDS, "external chaos experiments", observer
        )


def is_misdiagnosed(
    resolve_model: Callable[[str], Model], namespace: str, snapshot: Snapshot, label: Label
) -> bool | None:
    """Return whether the model of `namespace` contradicts `label`, or None if diagnosis fails."""
    case = datasets.Case(Path(), label)  # it supplies only the label
    try:
        model = resolve_model(namespace)
        result = case_results.evaluate_analysis(case, analyze_snapshot(snapshot), model)
    except Exception as error:
        # Raising would make the campaign collect and diagnose this case forever.
        is_bug = not isinstance(error, errors.CclhError)
        logger.warning("%s was not diagnosed: %s", label.case, error, exc_info=is_bug)
        return None
    return result.is_misdiagnosed
