"""Applies adaptive selection to the next case of a campaign's uniform plan.

A model's errors must not select the cases on which it is later compared with a new model. So a
planned case of a held-out pair runs unchanged, and all others are selected among training pairs.
"""

from collections.abc import Sequence

from cclh.api.campaign import CampaignCase, CampaignFault, CampaignSpec, SelectionStrategy
from cclh.operator import holdout_store
from cclh.operator.campaigns import adaptive_selection, attempts, fault_specs, targets
from cclh.operator.campaigns.adaptive_selection import Outcome, Pair
from cclh.snapshot.labels import Label
from cclh.storage.snapshot_store import SnapshotStore


def is_provisional(case: CampaignCase, spec: CampaignSpec) -> bool:
    """Return whether adaptive selection may still change the pod and fault of `case`."""
    return spec.strategy is SelectionStrategy.ADAPTIVE and bool(case.fault) and not case.attempts


def adapt_case(
    writer: attempts.CampaignStatusWriter,
    storage: SnapshotStore,
    case_index: int,
    pods: Sequence[targets.TargetPod],
) -> None:
    """Mark `status.cases[case_index]` as held out, or replace it with the selected pair."""
    spec, cases = writer.spec, writer.status.cases
    case = cases[case_index]
    if ready_pods := targets.select_ready_pods(pods, case.workload):
        attempts.resolve_target(cases, case, ready_pods)
    pairs = [
        Pair(str(fault), pod.workload, pod.name)
        for pod in pods
        for fault in spec.faults
        if fault_specs.is_applicable(fault, pod, spec)
    ]
    labels = holdout_store.assign_splits(
        storage, writer.metadata.namespace, [Label("", pair.pod, pair.fault) for pair in pairs]
    )
    candidates = [pair for pair, label in zip(pairs, labels, strict=True) if not label.split]
    if _get_pair(case) in set(pairs) - set(candidates):
        case.held_out = True
    elif candidates:
        outcomes = [
            Outcome(_get_pair(earlier), earlier.misdiagnosed)
            for earlier in cases[:case_index]
            if earlier.fault and not earlier.held_out
        ]
        pair = adaptive_selection.select_pair(candidates, outcomes, writer.metadata.uid)
        cases[case_index] = _build_case(pair, outcomes, spec)


def _get_pair(case: CampaignCase) -> Pair:
    assert case.fault and case.workload and case.pod
    return Pair(str(case.fault), case.workload, case.pod)


def _build_case(pair: Pair, outcomes: Sequence[Outcome], spec: CampaignSpec) -> CampaignCase:
    """Return the case of `pair`. The injections of one fault rotate through `spec.intensities`."""
    case = CampaignCase(fault=CampaignFault(pair.fault), pod=pair.pod, workload=pair.workload)
    if case.fault in fault_specs.FAULT_MAGNITUDES:
        intensities = sorted(spec.intensities, key=lambda intensity: intensity.level)
        injection_count = sum(outcome.pair.fault == pair.fault for outcome in outcomes)
        case.intensity = intensities[injection_count % len(intensities)]
    return case
