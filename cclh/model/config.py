"""A model's configuration: everything in its file except the tensors."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import pydantic
from pydantic import Field

from cclh.api.choices import Ablation, Preset
from cclh.api.findings import Finding
from cclh.features.analysis.pipeline import Analysis, analyze_snapshot
from cclh.features.inputs import cluster_specific, default_preset, paper_preset
from cclh.features.inputs import findings as findings_modality
from cclh.features.inputs.schema import Inputs
from cclh.hypergraph.builder import EdgeType

_ABLATED_EDGE_TYPES: dict[Ablation, set[EdgeType]] = {
    "calls": {EdgeType.CALL},
    "deployment": {EdgeType.DEPLOYMENT},
    "balancing": {EdgeType.LOAD_BALANCING},
    "hyperedges": set(EdgeType) - {EdgeType.CALL},
}
# A guess: bounds the size of the file header.
MAX_FINGERPRINTS = 10_000
# The sizes of `paper` are the paper's. Those of `default` are guesses.
PRESET_SIZES: dict[Preset, dict[str, int]] = {
    "default": {"hidden": 64, "gru_layers": 1, "graph_layers": 2},
    "paper": {"hidden": 256, "gru_layers": 3, "graph_layers": 2},
}


class ModelConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The architecture and input vocabulary of a model. Field names are part of the file format.

    `format` also fixes the meaning of the default preset's input columns. Format 2 adds to them,
    reads the findings of checks, and predicts several culprits.
    """

    format: Literal[1, 2] = 1
    preset: Preset
    hidden: int = Field(ge=1, le=1024, description="The width of a vertex's hidden state.")
    gru_layers: int = Field(ge=1, le=8)
    graph_layers: int = Field(ge=0, le=8, description="0 disables the hypergraph.")
    failure_types: tuple[str, ...] = Field(max_length=1000)
    names_workloads: bool = Field(description="Whether any training label was a whole workload.")
    vocabulary: paper_preset.Vocabulary = paper_preset.Vocabulary()
    rule_weight: float = Field(default=0.0, ge=0, le=10, description="See `cclh.model.blending`.")
    topics: bool = Field(default=False, description="Whether it reads topic hyperedges.")
    without: tuple[Ablation, ...] = ()
    local_names: tuple[str, ...] = Field(
        default=(),
        max_length=cluster_specific.MAX_NAMES,
        description="Its cluster-specific feature names.",
    )
    seen: tuple[str, ...] = Field(
        default=(), max_length=MAX_FINGERPRINTS, description="Fingerprints of its training cases."
    )

    @property
    def modality_widths(self) -> dict[str, tuple[int, int]]:
        """The (sequence width, summary width) of each modality."""
        if self.preset == "paper":
            return self.vocabulary.widths
        widths = dict(default_preset.WIDTHS)
        if self.format > 1:
            widths[findings_modality.MODALITY_NAME] = findings_modality.WIDTHS
        return widths

    @property
    def edge_type_count(self) -> int:
        return len(EdgeType) - (not self.topics)

    def build_inputs(
        self, analysis: Analysis, findings: Sequence[Finding] = (), *, for_training: bool = False
    ) -> Inputs:
        """Return the network's inputs for `analysis` and `findings`, without the ablated parts.

        With `for_training`, cluster-specific features are built even if `local_names` is empty.
        """
        if "events" in self.without:
            snapshot = analysis.signals.snapshot
            analysis = analyze_snapshot(
                dataclasses.replace(snapshot, events=snapshot.events.clear())
            )
        excluded_types = {
            edge_type for part in self.without for edge_type in _ABLATED_EDGE_TYPES.get(part, ())
        }
        if self.preset == "paper":
            inputs = paper_preset.build_paper_inputs(analysis, self.vocabulary)
        else:
            inputs = default_preset.build_inputs(analysis, self.topics, excluded_types, self.format)
            if self.format > 1:
                inputs.modalities[findings_modality.MODALITY_NAME] = (
                    findings_modality.build_findings_modality(analysis, findings)
                )
            if self.local_names or for_training:
                inputs = dataclasses.replace(
                    inputs, local=cluster_specific.build_cluster_features(analysis)
                )
        if not self.topics:
            excluded_types |= {EdgeType.TOPIC}
        return dataclasses.replace(
            inputs, incidence=inputs.incidence.remove_edge_types(*excluded_types)
        )
