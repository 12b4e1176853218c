"""The CCLH network: temporal encoders, fusion, UniGAT-HE layers, scorer and classifier."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cclh.features.inputs import default_preset
from cclh.features.inputs.schema import Inputs
from cclh.model.batch import Batch, SparseBatch, collate_inputs
from cclh.model.cluster_specific import ClusterSpecificLayer
from cclh.model.config import ModelConfig
from cclh.model.encoder import TemporalEncoder
from cclh.model.fusion import ModalityFusion
from cclh.model.grouping import max_by, sum_by
from cclh.model.unigat import UniGatHe, build_feed_forward

# Derived: finite in half precision, and low enough for its probability to be exactly 0.
MASKED_LOGIT = -1e4
# A guess. Real telemetry lacks other inputs than the training data do, so the network must not
# depend on any single input.
_INPUT_DROPOUT = 0.25
_MIN_STANDARD_DEVIATION = 0.01  # a guess: bounds the gain on an input that was constant

# oneDNN compiles a GELU kernel for each new shape, which takes longer than the layer runs, and the
# number of vertices differs between batches. The flag is process-wide, so it is set only once.
torch.backends.mkldnn.enabled = False  # type: ignore[assignment]


@dataclass(frozen=True)
class NetworkOutput:
    """The network's predictions for a batch."""

    culprit_log_probs: Tensor  # [V]: log P(vertex is the culprit | fault); equation 12's log p
    type_log_probs: Tensor  # [V, types]: log P(failure type | vertex is the culprit)
    fault_logit: Tensor | None  # [cases]: the logit of P(fault); None for the paper preset
    # [V]: the logit of P(the vertex's workload is one of the culprits); None before format 2
    membership_logit: Tensor | None = None


class Network(nn.Module):
    """The network of both presets. Submodule names are tensor names in model files.

    Each modality is encoded by a `TemporalEncoder`, and `ModalityFusion` merges them. `UniGatHe`
    layers pass messages. Two MLP heads give each vertex's culprit score and type logits.

    The default preset departs from the paper as its layers document, and in four more ways:

    - A vertex's static features, and statistics of the other members of its hyperedges, are added
      to its fused state (`context`, `mix`).
    - A workload can be the culprit, and a separate head (`alarm`) predicts whether a fault exists.
    - Before scoring, each state is updated with the element-wise maximum over its case (`compare`).
    - From format 2 on, a head (`membership`) scores each workload by itself, so that several can
      be culprits.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        hidden_size, is_default = config.hidden, config.preset == "default"
        self.config = config
        self.is_default_preset = is_default
        self.name_indices = {name: index for index, name in enumerate(config.local_names)}
        self.predicts_workloads = is_default and config.names_workloads
        widths = config.modality_widths
        self.encoders = nn.ModuleDict(
            {
                name: TemporalEncoder(width, summary_width, hidden_size, config.gru_layers)
                for name, (width, summary_width) in widths.items()
            }
        )
        self.scalers = nn.ModuleDict(
            {} if is_default else {name: Scaler(width) for name, (width, _) in widths.items()}
        )
        self.dropout = nn.Dropout(_INPUT_DROPOUT if is_default else 0)
        self.fusion = ModalityFusion(hidden_size)
        self.layers = nn.ModuleList(_build_graph_layer(config) for _ in range(config.graph_layers))
        if is_default:
            vertex_width, neighbor_width = default_preset.count_feature_columns(
                config.topics, config.format
            )
            context_width = vertex_width + neighbor_width * bool(self.layers)
            self.context = nn.Linear(context_width, hidden_size)
            self.mix = build_feed_forward(2 * hidden_size, hidden_size)
            self.compare = build_feed_forward(2 * hidden_size, hidden_size)
            self.alarm = build_feed_forward(2 * hidden_size, 1, hidden_size)
        self.membership = _build_head(hidden_size, 1) if config.format > 1 else None
        self.scorer = _build_head(hidden_size, 1)
        type_count = max(len(config.failure_types), 1)
        self.classifier = _build_head(hidden_size, type_count)
        self.local = (
            ClusterSpecificLayer(len(self.name_indices), type_count) if self.name_indices else None
        )

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def build_batch(self, cases: Sequence[Inputs]) -> Batch:
        """Collate `cases` on this network's device, with its cluster-specific feature names."""
        return collate_inputs(cases, self.device, self.name_indices)

    def run_inference(self, inputs: Inputs) -> NetworkOutput:
        """Return the output for one case, without recording gradients."""
        with torch.inference_mode():
            output: NetworkOutput = self(self.build_batch([inputs]))
        return output

    def forward(self, batch: Batch) -> NetworkOutput:
        state = self.fusion(self._encode_modalities(batch), batch.is_present)
        if self.is_default_preset:
            features = [batch.vertex_features]
            if self.layers:
                features.append(batch.neighborhood_features)
            context = self.context(self.dropout(torch.cat(features, dim=1)))
            state = state + context + self.mix(torch.cat([state, context], dim=1))
        for index, layer in enumerate(self.layers):
            has_activation = index > 0 and not self.is_default_preset
            state = layer(nn.functional.elu(state) if has_activation else state, batch.memberships)
        if not self.is_default_preset:
            return NetworkOutput(*self._apply_heads(state, batch), None)

        case_index, case_count = batch.case_index, batch.case_count
        max_state = max_by(state, case_index, case_count)
        state = state + self.compare(torch.cat([state, max_state.index_select(0, case_index)], 1))
        culprit_log_probs, type_log_probs = self._apply_heads(state, batch)
        weight = culprit_log_probs.detach().exp().unsqueeze(1)
        suspect_state = sum_by(weight * state, case_index, case_count)
        fault_logit = self.alarm(torch.cat([suspect_state, max_state], 1))[:, 0].float()
        membership_logit = None
        if self.membership:
            logit, group = self.membership(state)[:, 0].float(), batch.workload_index
            membership_logit = max_by(logit, group, len(logit)).index_select(0, group)
        return NetworkOutput(culprit_log_probs, type_log_probs, fault_logit, membership_logit)

    def _encode_modalities(self, batch: Batch) -> Tensor:
        """Return [V, modalities, hidden_size], with zeros where a modality is not present."""
        states = []
        zeros = batch.vertex_features.new_zeros(len(batch.case_index), self.config.hidden)
        for name, encoder in self.encoders.items():
            rows = batch.present_rows[name]
            if not (len(rows) or self.training):  # saves time: most snapshots lack some modality
                states.append(zeros)
                continue
            sequence, summary = batch.sequences[name], batch.summaries[name]
            if name in self.scalers:
                sequence = self.scalers[name](sequence)
            encoded = encoder(sequence, self.dropout(summary), batch.sequence_lengths[rows])
            states.append(zeros.to(encoded.dtype).index_copy(0, rows, encoded))
        return torch.stack(states, dim=1)

    def _apply_heads(self, state: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the log probabilities of the culprit [V] and of the failure type [V, types]."""
        score = self.scorer(state)[:, 0].float()
        type_log_probs = self.classifier(state).float().log_softmax(1)
        if self.local:
            joint_logits = type_log_probs + self.local(batch)
            score, type_log_probs = score + joint_logits.logsumexp(1), joint_logits.log_softmax(1)
        if not self.predicts_workloads:
            score = score.masked_fill(batch.is_workload, MASKED_LOGIT)
        log_normalizer = compute_case_logsumexp(score, batch).index_select(0, batch.case_index)
        return score - log_normalizer, type_log_probs


class Scaler(nn.Module):
    """Standardizes the paper preset's raw inputs: (x - mean) / standard deviation, per column.

    Shapes:
        sequence: [V, windows, width]
        output: [V, windows, width]
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, sequences: Iterable[Tensor]) -> None:
        """Take the statistics from the training data, one case's `sequences` at a time."""
        row_count, sums = 0, torch.zeros(2, len(self.centre), dtype=torch.float64)
        for sequence in sequences:
            rows = sequence.flatten(0, 1).double()
            row_count += len(rows)
            sums += torch.stack([rows.sum(0), rows.square().sum(0)])
        mean, mean_square = sums / row_count
        self.centre.copy_(mean)
        self.spread.copy_((mean_square - mean**2).clamp(min=_MIN_STANDARD_DEVIATION**2).sqrt())

    def forward(self, sequence: Tensor) -> Tensor:
        return (sequence - self.centre) / self.spread


def compute_case_logsumexp(values: Tensor, batch: SparseBatch) -> Tensor:
    """Reduce `values` [V, ...] to [cases, ...] with logsumexp over the vertices of each case."""
    case_index, case_count = batch.case_index, batch.case_count
    maximum = max_by(values.detach(), case_index, case_count)
    total = sum_by((values - maximum[case_index]).exp(), case_index, case_count)
    return maximum + total.log()


def select_device() -> torch.device:
    """Return the CUDA device if there is one, else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _build_graph_layer(config: ModelConfig) -> nn.Module:
    is_default = config.preset == "default"
    if "hyperedges" in config.without:
        from cclh.model.gat import CallGraphGat  # importing torch-geometric takes seconds

        return CallGraphGat(config.hidden, residual=is_default)
    edge_type_count = 1 if "edge-types" in config.without else config.edge_type_count
    return UniGatHe(config.hidden, edge_type_count, use_roles=is_default, residual=is_default)


def _build_head(hidden_size: int, output_width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(hidden_size, hidden_size), nn.GELU(), nn.Linear(hidden_size, output_width)
    )
