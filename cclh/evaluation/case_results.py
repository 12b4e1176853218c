"""Per-case results: compares the diagnosis of a model, or a baseline's ranking, with the label."""

import dataclasses
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from cclh.api.choices import OnsetMode
from cclh.api.diagnosis import MAX_SUSPECTS, Verdict
from cclh.api.enums import EntityKind
from cclh.diagnosis import engine
from cclh.diagnosis.error_messages.catalog import ErrorCatalog
from cclh.diagnosis.ranking import Candidate
from cclh.diagnosis.suspects import create_suspect
from cclh.diagnosis.verdict import Decision
from cclh.evaluation import baselines
from cclh.evaluation.datasets import ANY_CULPRIT, Case
from cclh.features.analysis.pipeline import Analysis, analyze_snapshot
from cclh.hypergraph.vertices import Vertices
from cclh.model.predictor import Model
from cclh.snapshot.tables import Snapshot
from cclh.utils.arrays import Floats

LATE_ONSET_DELAY = timedelta(seconds=90)  # a guess; applies to the onset mode `late`


@dataclass(frozen=True)
class CaseResult:
    """The result on one case. Ranks start at 1; None means no culprit, or an unlisted one."""

    is_fault: bool
    true_type: str | None
    is_detected: bool = False  # the verdict was CulpritFound
    probability: float | None = None  # of the first suspect
    predicted_type: str | None = None
    rank: int | None = None  # of the first suspect in the culprit's workload
    exact_rank: int | None = None  # of the instance if the label names one, else `rank`
    is_rank_scored: bool = True  # False for `ANY_CULPRIT`
    # The next three are None if the label lacks what they compare.
    has_correct_cause: bool | None = None  # of the first suspect
    has_quote: bool | None = None  # the first suspect has the correct cause and the label's quote
    has_exact_culprits: bool | None = None  # `culprits` names each labeled fault once, and no other

    @property
    def is_correct(self) -> bool:
        """Whether the first suspect is a culprit or, for `ANY_CULPRIT`, has the correct cause."""
        return self.rank == 1 if self.is_rank_scored else self.has_correct_cause is not False

    @property
    def is_misdiagnosed(self) -> bool:
        """Whether the first suspect has the wrong instance or the wrong failure type."""
        return self.exact_rank != 1 or self.predicted_type != self.true_type


@dataclass(frozen=True)
class LabelFrequencies:
    """The number of faults with each culprit and with each failure type."""

    culprits: Counter[str]
    failure_types: Counter[str]

    @classmethod
    def from_cases(cls, cases: Sequence[Case]) -> LabelFrequencies:
        labels = [case.label for case in cases if case.label.culprit]
        culprits = Counter(label.culprit for label in labels if label.culprit)
        return cls(culprits, Counter(label.fault for label in labels if label.fault))


def analyze_case(case: Case, onset_mode: OnsetMode = "given") -> Analysis:
    return analyze_snapshot(_apply_onset_mode(case.load_snapshot(), onset_mode))


def evaluate_case(case: Case, model: Model, onset_mode: OnsetMode) -> CaseResult:
    """Read, analyze and diagnose `case`, and compare the diagnosis with its label."""
    return evaluate_analysis(case, analyze_case(case, onset_mode), model)


def evaluate_analysis(
    case: Case, analysis: Analysis, model: Model, catalog: ErrorCatalog | None = None
) -> CaseResult:
    """Diagnose `analysis` as `cclh diagnose` does, and compare that with the label of `case`."""
    label, vertices = case.label, analysis.vertices
    decision = engine.compute_decision(analysis, model, catalog)
    finding = decision.candidates[0].finding if decision.candidates else None
    has_correct_cause = has_quote = None
    if label.cause:
        has_correct_cause = finding is not None and finding.cause.reason in label.cause_reasons
    if label.cause or label.quote:
        has_quote = has_correct_cause is not False and (
            not label.quote or _contains_text(decision, label.quote)
        )
    return dataclasses.replace(
        evaluate_ranking(case, vertices, decision.candidates),
        is_detected=decision.verdict is Verdict.CULPRIT_FOUND,
        has_correct_cause=has_correct_cause,
        has_quote=has_quote,
        has_exact_culprits=_has_exact_culprits(case, vertices, decision.culprits),
    )


def evaluate_ranking(case: Case, vertices: Vertices, candidates: Sequence[Candidate]) -> CaseResult:
    """Compare `candidates`, most probable first, with the label. `is_detected` is left False."""
    suspects = [(candidate.vertex, candidate.name) for candidate in candidates]
    case_result = _evaluate_suspects(case, vertices, suspects)
    if not candidates:
        return case_result
    best = candidates[0]
    return dataclasses.replace(
        case_result, probability=best.probability, predicted_type=best.failure_type
    )


def evaluate_baselines(
    case: Case, analysis: Analysis, frequencies: LabelFrequencies
) -> dict[str, CaseResult]:
    """Return the result of each baseline by name, except `chance`, which is an expected value."""
    vertices, type_counts = analysis.vertices, frequencies.failure_types
    culprit_counts = np.full(len(vertices), np.nan)
    for name, count in frequencies.culprits.items():
        if name in vertices.index:
            culprit_counts[vertices.index[name]] = count
    most_frequent_type = max(sorted(type_counts), key=type_counts.__getitem__, default=None)
    frequent_result = dataclasses.replace(
        _evaluate_scores(case, vertices, culprit_counts), predicted_type=most_frequent_type
    )
    no_scores = np.full(len(vertices), np.nan)
    return {"frequent": frequent_result} | {
        name: _evaluate_scores(case, vertices, ranker(analysis) if analysis.has_data else no_scores)
        for name, ranker in baselines.RANKERS.items()
    }


def _evaluate_scores(case: Case, vertices: Vertices, scores: Floats) -> CaseResult:
    """Rank by `scores`, listing only the best instance of each workload, which favors HR@3."""
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]
    instances = [
        vertex for vertex in order.tolist() if vertices.kinds[vertex] != EntityKind.WORKLOAD
    ]
    best_instances = {int(vertices.group[vertex]): vertex for vertex in reversed(instances)}
    groups = dict.fromkeys(vertices.group[order].tolist())
    top_vertices = [best_instances.get(group, group) for group in groups][:MAX_SUSPECTS]
    suspects = [(vertex, vertices.names[vertex]) for vertex in top_vertices]
    return _evaluate_suspects(case, vertices, suspects)


def _evaluate_suspects(
    case: Case, vertices: Vertices, suspects: Sequence[tuple[int | None, str]]
) -> CaseResult:
    """Find the best ranks of any labeled culprit in `suspects`, a list of (vertex, name)."""
    label = case.label
    culprits = [
        (case.find_vertex(name, vertices), name)
        for names in _list_culprit_names(case)
        for name in names
    ]
    if not culprits:
        return CaseResult(
            is_fault=label.culprit is not None,
            true_type=label.fault,
            is_rank_scored=label.culprit != ANY_CULPRIT,
        )
    instance_names, groups, workload_groups = set(), set(), set()
    for vertex, name in culprits:
        groups.add(group := _get_group(vertices, vertex, name))
        is_vertex_name = vertex is not None and vertices.names[vertex] == name
        if is_vertex_name and vertices.kinds[vertices.index[name]] != EntityKind.WORKLOAD:
            instance_names.add(name)
        else:
            workload_groups.add(group)
    keys = [(_get_group(vertices, vertex, name), name) for vertex, name in suspects]
    return CaseResult(
        is_fault=True,
        true_type=label.fault,
        rank=_find_rank([group in groups for group, _ in keys]),
        exact_rank=_find_rank(
            [group in workload_groups or name in instance_names for group, name in keys]
        ),
    )


def _list_culprit_names(case: Case) -> list[list[str]]:
    """Return the correct names for each labeled fault. There are none for `ANY_CULPRIT`."""
    label = case.label
    if label.culprit in (None, ANY_CULPRIT):
        return []
    faults = (label.culprit, label.alternative_culprit), (label.second_culprit,)
    return [list(filter(None, names)) for names in faults if any(names)]


def _get_group(vertices: Vertices, vertex: int | None, name: str) -> int | str:
    """Return a key that is equal for a workload and its pods."""
    return name if vertex is None else int(vertices.group[vertex])


def _has_exact_culprits(
    case: Case, vertices: Vertices, culprits: Sequence[Candidate]
) -> bool | None:
    faults = _list_culprit_names(case)
    if not faults:
        return None
    groups = {_get_group(vertices, culprit.vertex, culprit.name) for culprit in culprits}
    return len(culprits) == len(faults) and all(
        any(_get_group(vertices, vertices.index.get(name), name) in groups for name in names)
        for names in faults
    )


def _contains_text(decision: Decision, text: str) -> bool:
    """Return whether the JSON of the first suspect of `decision` contains `text`."""
    if not decision.candidates:
        return False
    suspect = create_suspect(decision.analysis, decision.topology, decision.candidates[0])
    suspect_json = suspect.model_dump_json(exclude_none=True)
    return json.dumps(text, ensure_ascii=False)[1:-1] in suspect_json


def _apply_onset_mode(snapshot: Snapshot, onset_mode: OnsetMode) -> Snapshot:
    if onset_mode == "given" or snapshot.onset is None:
        return snapshot
    late_onset = min(snapshot.onset + LATE_ONSET_DELAY, snapshot.end)
    return dataclasses.replace(snapshot, onset=None if onset_mode == "removed" else late_onset)


def _find_rank(matches: list[bool]) -> int | None:
    return matches.index(True) + 1 if True in matches else None
