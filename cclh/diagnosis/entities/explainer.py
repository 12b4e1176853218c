"""Keeps a diagnosis with its intermediate results, to explain any entity without a new analysis."""

import difflib
from dataclasses import replace
from functools import cached_property

import numpy as np
from pydantic.alias_generators import to_pascal

from cclh.api.diagnosis import MAX_MESSAGE_LENGTH, Diagnosis
from cclh.api.entity_explanation import MAX_FINDINGS, EntityExplanation, FindingSummary
from cclh.api.enums import EntityKind
from cclh.api.findings import Finding
from cclh.diagnosis import reasons
from cclh.diagnosis.engine import compute_decision, create_diagnosis
from cclh.diagnosis.entities.signal_summaries import summarize_signals
from cclh.diagnosis.entities.statements import Subject, create_statement
from cclh.diagnosis.error_messages.catalog import ErrorCatalog
from cclh.diagnosis.explanations import Fault
from cclh.diagnosis.ranking import Candidate
from cclh.diagnosis.suspects import create_suspect
from cclh.diagnosis.verdict import Decision
from cclh.errors import InputError
from cclh.features.analysis.pipeline import Analysis
from cclh.model.predictor import Model
from cclh.utils.arrays import Floats
from cclh.utils.text import limit_text

_MAX_NAME_LENGTH = 253  # the limit of Kubernetes


class EntityExplainer:
    """A diagnosis that can explain each of its workloads, pods, nodes and external dependencies."""

    def __init__(self, decision: Decision, diagnosis: Diagnosis) -> None:
        self.diagnosis, self.analysis = diagnosis, decision.analysis
        self._decision = decision
        self._findings = reasons.group_by_entity(decision.findings)
        self._faults = {fault.entity: fault for fault in decision.merge_result.faults}
        self._explanations: dict[str, EntityExplanation] = {}

    def explain_entity(self, name: str) -> EntityExplanation:
        """Explain the entity or Service called `name`. The texts are masked and bounded in length.

        Raises `InputError` with the reason `EntityNotFound` if the snapshot has no such entity.
        """
        if name not in self._kinds:
            name = self._resolve_service(name)
        if name not in self._explanations:
            self._explanations[name] = self._create_explanation(name)
        return self._explanations[name]

    def list_entities(self) -> list[str]:
        """Return the workloads, nodes and external dependencies, most probable first."""
        return sorted(self._ranks, key=lambda entity: (self._ranks[entity], entity))

    def _resolve_service(self, name: str) -> str:
        if (entity := self._decision.topology.get_entity(name)) in self._kinds:
            return entity
        name = limit_text(name, _MAX_NAME_LENGTH)
        message = f"The snapshot has no workload, pod, node or Service named {name!r}."
        if similar_names := difflib.get_close_matches(name, self._kinds):
            message += f" Similar names: {', '.join(similar_names)}."
        raise InputError(message, reason="EntityNotFound")

    def _create_explanation(self, name: str) -> EntityExplanation:
        decision, candidate = self._decision, self._create_candidate(name)
        entity, vertex = candidate.entity, candidate.vertex
        suspect = next((item for item in self.diagnosis.suspects if item.name == name), None)
        if suspect is None:
            suspect = create_suspect(self.analysis, decision.topology, candidate)
            suspect = suspect.model_copy(update={"path": []})  # no fault propagates from it
        signals = [] if vertex is None else summarize_signals(self.analysis, vertex)
        findings = sorted(self._findings.get(entity, ()), key=lambda finding: -finding.impact)
        fault = self._faults.get(entity)
        if findings and fault is None:  # beyond the number of faults that are compared
            finding = reasons.select_deepest_finding(findings)
            fault = Fault(finding, decision.topology, is_old=False, follows_rollout=False)
        statement = create_statement(decision, Subject(candidate, fault, signals, suspect.evidence))
        return EntityExplanation(
            **dict(suspect),
            workload_probability=min(round(candidate.workload_probability, 4), 1.0),
            rank=self._ranks[entity],
            entity_count=len(self._ranks),
            reason=statement.reason,
            statement=limit_text(statement.text, MAX_MESSAGE_LENGTH),
            related_entity=statement.related_entity,
            signals=signals,
            findings=[_summarize_finding(finding) for finding in findings[:MAX_FINDINGS]],
        )

    def _create_candidate(self, name: str) -> Candidate:
        """Return the decision's candidate for `name`, or else one with the network's output."""
        vertices, kind = self.analysis.vertices, self._kinds[name]
        vertex = vertices.index.get(name)
        entity = name if vertex is None else vertices.get_workload_name(vertex)
        total = self._entity_probabilities[entity]
        candidate = next((item for item in self._candidates if item.name == name), None)
        if candidate:
            return replace(candidate, workload_probability=total)
        is_pod = vertex is not None and name != entity
        probability = min(float(self._vertex_probabilities[vertex]), total) if is_pod else total
        finding = fault.finding if (fault := self._faults.get(entity)) else None
        if finding and is_pod and name not in finding.pods:
            finding = None
        return Candidate(vertex, name, kind, entity, probability, total, None, finding)

    @cached_property
    def _candidates(self) -> list[Candidate]:
        merged = self._decision.merge_result
        return [*self._decision.candidates, *merged.with_finding, *merged.others]

    @cached_property
    def _kinds(self) -> dict[str, EntityKind]:
        """The kind of each entity by name, including the workloads that have no pod."""
        vertices, snapshot = self.analysis.vertices, self.analysis.signals.snapshot
        workloads = [*filter(None, vertices.workloads), *snapshot.object_index.workloads]
        return (
            {finding.entity: finding.kind for finding in self._decision.findings}
            | dict.fromkeys(workloads, EntityKind.WORKLOAD)
            | {name: vertices.kinds[vertices.index[name]] for name in vertices.names}
        )

    @cached_property
    def _vertex_probabilities(self) -> Floats:
        probabilities = self._decision.ranking.probabilities
        if probabilities is None:
            return np.zeros(len(self.analysis.vertices))
        return probabilities * self._decision.merge_result.network_factor

    @cached_property
    def _entity_probabilities(self) -> dict[str, float]:
        """The probability of each entity that is not a pod of a workload."""
        vertices = self.analysis.vertices
        totals = dict.fromkeys(self._kinds.keys() - vertices.index.keys(), 0.0)
        for vertex, probability in enumerate(self._vertex_probabilities.tolist()):
            entity = vertices.get_workload_name(vertex)
            totals[entity] = totals.get(entity, 0.0) + probability
        return totals | {item.entity: item.workload_probability for item in self._candidates[::-1]}

    @cached_property
    def _ranks(self) -> dict[str, int]:
        probabilities = np.array(list(self._entity_probabilities.values()))
        higher_counts = np.searchsorted(np.sort(-probabilities), -probabilities)
        return dict(zip(self._entity_probabilities, (higher_counts + 1).tolist(), strict=True))


def create_explainer(
    analysis: Analysis, model: Model, catalog: ErrorCatalog | None = None
) -> EntityExplainer:
    """Like `diagnose_analysis`, and keep what is needed to explain any entity."""
    decision = compute_decision(analysis, model, catalog)
    return EntityExplainer(decision, create_diagnosis(decision, model))


def _summarize_finding(finding: Finding) -> FindingSummary:
    return FindingSummary(
        reason=finding.cause.reason,
        explanation=limit_text(finding.explanation, MAX_MESSAGE_LENGTH),
        message=limit_text(finding.cause.message, MAX_MESSAGE_LENGTH),
        impact=to_pascal(finding.impact.name.lower()),
        since=finding.since,
    )
