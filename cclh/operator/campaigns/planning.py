"""Plans the order of a campaign's cases, and estimates the remaining time."""

import hashlib
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from datetime import datetime

from cclh import errors
from cclh.api import campaign
from cclh.api.reasons import ConditionReason
from cclh.operator.campaigns import fault_specs
from cclh.operator.campaigns.targets import TargetPod

# The spec fields that determine the list of cases.
_PLAN_FIELDS = {
    "selector", "faults", "intensities", "repeats", "max_faults", "healthy_every", "volume_path",
}  # fmt: skip
# These count only if they differ from their defaults, so that stored digests remain valid.
_OPTIONAL_PLAN_FIELDS = {"strategy", "http_port", "http_path"}


def hash_plan_fields(spec: campaign.CampaignSpec) -> str:
    """Return a digest of the fields of `spec` that determine the cases, ignoring list order."""
    sorted_lists = {"faults": sorted(spec.faults), "intensities": sorted(spec.intensities)}
    options = spec.model_dump(include=_OPTIONAL_PLAN_FIELDS, exclude_defaults=True, by_alias=False)
    fields = {*_PLAN_FIELDS, *options}
    return hash_text(spec.model_copy(update=sorted_lists).model_dump_json(include=fields))


def hash_text(text: str) -> str:
    """Return the first 8 hexadecimal digits of the SHA-256 of `text`."""
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def plan_cases(
    spec: campaign.CampaignSpec, pods: Sequence[TargetPod], seed: str
) -> list[campaign.CampaignCase]:
    """Return the cases for `spec` in execution order, healthy windows included.

    Fault types and pods both rotate, so every prefix of the plan is balanced. `seed` determines the
    order of `pods`. Raises InputError if the plan is empty or has more than MAX_CASES cases.
    """
    pods = sorted(pods, key=lambda pod: pod.name)
    random.Random(seed).shuffle(pods)
    max_faults = spec.max_faults or campaign.MAX_CASES
    cases = []
    for index, case in enumerate(itertools.islice(_iterate_fault_cases(spec, pods), max_faults)):
        cases += [case] if index % spec.healthy_every else [campaign.CampaignCase(), case]
    if not cases:
        message = (
            "no fault in spec.faults is applicable to the selected pods"
            if pods
            else "no running pod matches spec.selector"
        )
        raise errors.InputError(message, reason=ConditionReason.NO_TARGETS)
    if len(cases) > campaign.MAX_CASES:
        raise errors.InputError(
            f"the plan has more than {campaign.MAX_CASES} cases; "
            "narrow the selector or set maxFaults",
            reason=ConditionReason.TOO_MANY_CASES,
        )
    return cases


def _iterate_fault_cases(
    spec: campaign.CampaignSpec, pods: Sequence[TargetPod]
) -> Iterator[campaign.CampaignCase]:
    intensities = [
        intensity for intensity in campaign.FaultIntensity if intensity in spec.intensities
    ]
    variants = [
        (fault, intensity)
        for index, intensity in enumerate(intensities)
        for fault in campaign.CampaignFault
        if fault in spec.faults and (index == 0 or fault in fault_specs.FAULT_MAGNITUDES)
    ]
    combinations = iterate_combinations(variants, pods)
    for (fault, intensity), pod in itertools.islice(
        combinations, spec.repeats * len(variants) * len(pods)
    ):
        if fault_specs.is_applicable(fault, pod, spec):
            level = intensity if fault in fault_specs.FAULT_MAGNITUDES else None
            yield campaign.CampaignCase(
                fault=fault, pod=pod.name, workload=pod.workload, intensity=level
            )


def iterate_combinations[V, P](variants: Sequence[V], pods: Sequence[P]) -> Iterator[tuple[V, P]]:
    """Cycle through all combinations of `variants` and `pods`, so that every prefix is balanced."""
    # Traverse the variants-by-pods matrix along its wrapped diagonals, one after another.
    diagonal_length = math.lcm(len(variants), len(pods))
    for step in itertools.cycle(range(len(variants) * len(pods))):
        yield variants[step % len(variants)], pods[(step + step // diagonal_length) % len(pods)]


def estimate_remaining_seconds(
    timings: campaign.CampaignTimings, status: campaign.CampaignStatus, now: datetime
) -> float:
    """Return a lower bound on the time that the active attempt and the pending cases will take."""
    active_index = status.attempt.case if status.attempt else None
    pending_cases = [
        case
        for index, case in enumerate(status.cases)
        if case.state is campaign.CaseState.PENDING and index != active_index
    ]
    total = 0.0
    elapsed_baseline = (now - status.calm_since).total_seconds() if status.calm_since else 0.0
    if status.attempt:
        total = max(0, (status.attempt.end - now).total_seconds() + timings.settle_seconds)
        elapsed_baseline = 0 if status.attempt.chaos else math.inf
    for case in pending_cases:
        total += max(0, timings.baseline_seconds - elapsed_baseline)
        total += timings.fault_seconds + timings.settle_seconds
        # A healthy window counts towards the next case's baseline.
        elapsed_baseline = 0 if case.fault else math.inf
    return total


def format_remaining_time(seconds: float) -> str:
    """Format `seconds` as `1h5m`, rounded up to minutes so that status changes once a minute."""
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours}h{minutes}m" if hours else f"{minutes}m"
