"""Training examples: converts labeled cases to the network's inputs and targets."""

from dataclasses import dataclass

import numpy as np

from cclh.api.enums import EntityKind
from cclh.diagnosis.checks.registry import run_checks
from cclh.evaluation.datasets import Case, extract_baseline_window
from cclh.features.analysis.pipeline import Analysis, analyze_snapshot
from cclh.features.inputs.schema import Inputs
from cclh.model.config import ModelConfig
from cclh.model.exemplars import Exemplar


@dataclass(frozen=True)
class Example(Exemplar):
    """One training example."""

    is_workload_label: bool = False  # the label names a whole workload, not an instance
    second_culprit: int | None = None  # the vertex of an independent, concurrent fault


def build_examples(
    case: Case, config: ModelConfig, include_baseline: bool = False
) -> list[Example]:
    """Return the example of `case` and, with `include_baseline`, a healthy one from its baseline.

    A window with no data yields no example, nor does a fault whose culprit is not a vertex.
    """
    analysis = case.load_analysis()
    candidates = [_build_labeled_example(analysis, case, config)]
    if include_baseline and (window := extract_baseline_window(analysis.signals.snapshot)):
        candidates.append(_build_healthy_example(analyze_snapshot(window), config))
    return [example for example in candidates if example]


def _build_labeled_example(analysis: Analysis, case: Case, config: ModelConfig) -> Example | None:
    vertices, label = analysis.vertices, case.label
    culprit = case.find_culprit(vertices)
    if label.culprit is None:
        return _build_healthy_example(analysis, config)
    if culprit is None or not analysis.has_data:
        return None
    culprit_mask = np.arange(len(vertices)) == culprit
    if config.preset == "paper":  # it predicts only instances
        culprit_mask |= vertices.group == culprit
    is_workload = (
        vertices.kinds[culprit] == EntityKind.WORKLOAD or vertices.names[culprit] != label.culprit
    )
    second = case.find_vertex(label.second_culprit, vertices) if label.second_culprit else None
    return Example(build_inputs(analysis, config), culprit_mask, label.fault, is_workload, second)


def _build_healthy_example(analysis: Analysis, config: ModelConfig) -> Example | None:
    if not analysis.has_data or config.preset == "paper":  # it has no fault head
        return None
    culprit_mask = np.zeros(len(analysis.vertices), dtype=bool)
    return Example(build_inputs(analysis, config), culprit_mask, None)


def build_inputs(analysis: Analysis, config: ModelConfig) -> Inputs:
    """Return the network's inputs as in a diagnosis, and with cluster-specific features."""
    findings = run_checks(analysis.signals.snapshot) if config.format > 1 else ()
    return config.build_inputs(analysis, findings, for_training=True)
