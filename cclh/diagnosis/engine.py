"""Diagnoses a snapshot with a model. This is the entry point for both the CLI and the operator."""

from dataclasses import replace
from datetime import datetime

from cclh.api.diagnosis import DataIssueReason, Diagnosis, Verdict
from cclh.api.findings import Impact
from cclh.diagnosis.changes.attribution import find_change_findings
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.registry import collect_findings
from cclh.diagnosis.coverage import find_data_issues
from cclh.diagnosis.error_messages.catalog import ErrorCatalog, load_catalog
from cclh.diagnosis.log_evidence import find_log_evidence
from cclh.diagnosis.onset_selection import select_onset_candidate
from cclh.diagnosis.ranking import Ranking, rank_prediction
from cclh.diagnosis.summary import format_summary
from cclh.diagnosis.suspects import create_suspect
from cclh.diagnosis.topology import Topology
from cclh.diagnosis.verdict import Decision, decide_verdict
from cclh.features.analysis.pipeline import Analysis, analyze_snapshot
from cclh.features.signals.access_logs import has_metrics_or_spans
from cclh.model.predictor import Model
from cclh.snapshot.tables import Snapshot


def diagnose_snapshot(
    snapshot: Snapshot, model: Model, catalog: ErrorCatalog | None = None
) -> Diagnosis:
    """Analyze `snapshot`, and return the verdict with its suspects and their evidence.

    `catalog` replaces the built-in catalog of error messages.
    """
    return diagnose_analysis(analyze_snapshot(snapshot), model, catalog)


def diagnose_analysis(
    analysis: Analysis, model: Model, catalog: ErrorCatalog | None = None
) -> Diagnosis:
    """Like `diagnose_snapshot`, for a snapshot that has already been analyzed."""
    return create_diagnosis(compute_decision(analysis, model, catalog), model)


def create_diagnosis(decision: Decision, model: Model) -> Diagnosis:
    """Check the coverage of the data, and describe the `decision` that `model` led to."""
    analysis, issues = decision.analysis, find_data_issues(decision.analysis)
    verdict, onset = decision.verdict, _select_onset(analysis, decision)
    candidates = decision.candidates
    if verdict is Verdict.INSUFFICIENT_DATA:
        summary = "No signal has data both before and after the onset, so nothing can be compared."
        if analysis.signals.snapshot.objects:
            summary = f"The objects show no active fault. {summary}"
    elif verdict is Verdict.NO_ANOMALY and any(issue.blocking for issue in issues):
        verdict, candidates = (
            Verdict.INSUFFICIENT_DATA,
            [item for item in candidates if item.finding],
        )
        summary = "The data are too incomplete to rule out a fault."
    suspects = [create_suspect(analysis, decision.topology, candidate) for candidate in candidates]
    if verdict is not Verdict.INSUFFICIENT_DATA:
        summary = format_summary(analysis, decision, suspects, onset)
    elif issues and issues[0].blocking:
        summary += f" {issues[0].message}"
    unavailable_sources = [
        issue.source for issue in issues if issue.reason is DataIssueReason.SOURCE_UNAVAILABLE
    ]
    is_healthy = verdict is Verdict.NO_ANOMALY
    if is_healthy and unavailable_sources:
        summary += f" Unavailable, and so not checked: {', '.join(unavailable_sources)}."
    return Diagnosis(
        verdict=verdict,
        summary=summary,
        onset=onset,
        symptom=analysis.signals.snapshot.symptom if is_healthy else analysis.symptom,
        culprits=[culprit.name for culprit in decision.culprits],
        suspects=suspects,
        data_issues=issues,
        model=model.name,
    )


def compute_decision(
    analysis: Analysis, model: Model, catalog: ErrorCatalog | None = None
) -> Decision:
    """Run the checks and the network, and return the verdict before any coverage check."""
    snapshot = analysis.signals.snapshot
    context = CheckContext(snapshot, catalog or load_catalog(), analysis.signals.graph)
    findings, ranking = collect_findings(context), Ranking(0.0, [])
    topology = Topology(analysis, context.call_graph.calls if snapshot.objects else ())
    # From Events and logs alone, the network sees only the effects of such a finding.
    is_decided = not has_metrics_or_spans(snapshot) and any(
        finding.impact >= Impact.STALLED for finding in findings
    )
    if analysis.has_data and not is_decided:
        analysis, prediction = select_onset_candidate(analysis, model)
        if findings or prediction is None:
            prediction = model.predict(analysis, findings)
        ranking = rank_prediction(analysis, model, prediction)
        findings += find_change_findings(analysis, topology, ranking)
    decision = decide_verdict(analysis, topology, ranking, findings)
    culprits = [
        replace(culprit, log_evidence=find_log_evidence(context, culprit, analysis.onset))
        for culprit in decision.culprits
    ]
    others = [item for item in decision.candidates if item not in decision.culprits]
    return replace(decision, candidates=culprits + others, culprits=culprits)


def _select_onset(analysis: Analysis, decision: Decision) -> datetime | None:
    """Return when the first suspect's fault began. A given onset may be corrected, not replaced."""
    snapshot = analysis.signals.snapshot
    if decision.verdict in (Verdict.NO_ANOMALY, Verdict.INSUFFICIENT_DATA):
        return snapshot.onset
    first = decision.candidates[0]
    if snapshot.onset is None and first.finding and first.name == first.finding.entity:
        return first.finding.since or (analysis.onset if analysis.has_baseline else None)
    return analysis.onset
