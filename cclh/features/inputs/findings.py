"""The findings modality of model format 2: what the checks report about each vertex.

The lists in this module define input columns, so a change to them requires a new format.
"""

from collections.abc import Sequence

import numpy as np

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding, Impact
from cclh.features.analysis.pipeline import WINDOW_COUNT, Analysis
from cclh.features.inputs.schema import Modality, create_absent_modality

MODALITY_NAME = "findings"
# The reasons that another fault can produce. One more column follows these, for all others.
_REASONS = (
    CauseReason.CONTAINER_CRASHED, CauseReason.OOM_KILLED, CauseReason.CPU_THROTTLED,
    CauseReason.EVICTED, CauseReason.LIVENESS_PROBE_FAILED, CauseReason.READINESS_PROBE_FAILED,
    CauseReason.JOB_FAILED, CauseReason.DEPENDENCY_TIMEOUT,
)  # fmt: skip
_IMPACTS = (Impact.NONE, Impact.DEGRADED, Impact.STALLED, Impact.OUT_OF_SERVICE)
_SCALAR_COUNT = 5  # see `_build_summary`
# The widths of `Modality.sequence` and `Modality.summary`. The last column marks affected entities.
WIDTHS = (1, len(_REASONS) + 1 + len(_IMPACTS) + _SCALAR_COUNT + 1)
# A guess, and part of the format: the time scale on which a finding and the onset coincide.
_COINCIDENCE_SECONDS = 180


def build_findings_modality(analysis: Analysis, findings: Sequence[Finding]) -> Modality:
    """Return the element-wise maximum over the findings on each vertex.

    A finding applies to its entity and to the pods that it names. The sequence holds its impact in
    the windows of the failure period in which it was active.
    """
    vertices, onset = analysis.vertices, analysis.onset
    absent = create_absent_modality(len(vertices), WINDOW_COUNT, *WIDTHS)
    if not findings:
        return absent
    sequence, summary = absent.sequence, absent.summary
    failure_seconds = (analysis.signals.snapshot.end - onset).total_seconds()
    window_ends = np.arange(1, WINDOW_COUNT + 1) * failure_seconds / WINDOW_COUNT

    def find_vertices(names: Sequence[str]) -> list[int]:
        return [vertices.index[name] for name in names if name in vertices.index]

    for finding in findings:
        delay_seconds = (finding.since - onset).total_seconds() if finding.since else 0.0
        rows = find_vertices((finding.entity, *finding.pods))
        summary[rows, :-1] = np.maximum(summary[rows, :-1], _build_summary(finding, delay_seconds))
        activity = (window_ends >= delay_seconds) * (finding.impact / max(_IMPACTS))
        sequence[rows, :, 0] = np.maximum(sequence[rows, :, 0], activity)
        summary[find_vertices(finding.affected_entities), -1] = finding.impact > Impact.NONE
    return Modality(sequence, summary, summary.any(axis=1))


def _build_summary(finding: Finding, delay_seconds: float) -> list[float]:
    """Return the summary columns of `finding`, which began `delay_seconds` after the onset."""
    return [
        *(finding.cause.reason is reason for reason in _REASONS),
        finding.cause.reason not in _REASONS,
        *(finding.impact is impact for impact in _IMPACTS),
        finding.unavailable_fraction,
        finding.confidence,
        np.exp(-abs(delay_seconds) / _COINCIDENCE_SECONDS) * bool(finding.since),
        delay_seconds < -_COINCIDENCE_SECONDS,
        delay_seconds > _COINCIDENCE_SECONDS,
    ]
