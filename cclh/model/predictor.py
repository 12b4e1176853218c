"""A trained model and its predictions. The interface uses NumPy arrays and imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cclh.api.findings import Finding
from cclh.features.analysis.pipeline import Analysis
from cclh.model import blending
from cclh.model.config import ModelConfig
from cclh.utils.arrays import Floats

if TYPE_CHECKING:
    from torch import Tensor

    from cclh.model.network import Network


@dataclass(frozen=True)
class Prediction:
    """A model's probabilities for one snapshot."""

    fault_probability: float  # P(there is a fault)
    culprit_probabilities: Floats  # [vertices]: P(vertex is the culprit | fault); sums to 1
    failure_type_probabilities: Floats  # [vertices, types]: P(failure type | vertex is the culprit)
    # [vertices]: P(the vertex's workload is one of the culprits); None before model format 2
    membership_probabilities: Floats | None = None


@dataclass(frozen=True)
class Model:
    """A network with its configuration. `load_model` and `train_model` create one."""

    name: str
    config: ModelConfig
    network: Network
    exemplar_tensors: dict[str, Tensor] = field(default_factory=dict)  # see `encode_exemplars`

    def predict(self, analysis: Analysis, findings: Sequence[Finding] = ()) -> Prediction:
        output = self.network.run_inference(self.config.build_inputs(analysis, findings))
        membership_logit = output.membership_logit
        culprit_log_probs = output.culprit_log_probs.cpu().numpy()
        type_probabilities = output.type_log_probs.exp().cpu().numpy()
        return Prediction(
            fault_probability=1.0
            if output.fault_logit is None
            else blending.blend_fault_probability(
                float(output.fault_logit), culprit_log_probs, analysis, self.config
            ),
            culprit_probabilities=blending.blend_culprit_probabilities(
                culprit_log_probs, type_probabilities, analysis, self.config, findings
            ),
            failure_type_probabilities=type_probabilities,
            membership_probabilities=None
            if membership_logit is None
            else membership_logit.sigmoid().cpu().numpy(),
        )
