"""The trained detector, its file format, and streaming inference."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pydantic
import torch
from pydantic import Field

from cclh.model import tensor_file
from cclh.model.network import select_device
from cclh.pubsub.features import rates, resampling
from cclh.pubsub.features.runs import BoolArray, FloatArray, IntArray
from cclh.pubsub.model.network import Architecture, Network

SHIPPED_DETECTOR_PATH = Path(__file__).with_name("shipped.safetensors")

# These five thresholds are guesses. An alarm reports the most probable node once the candidates'
# probabilities sum to _ALARM_THRESHOLD. The sum is used because indistinguishable publishers split
# the probability.
_MIN_CANDIDATE_PROBABILITY, _ALARM_THRESHOLD = 0.1, 0.9
# A further node is reported from _ADD_THRESHOLD until it falls below _RETAIN_THRESHOLD. A node
# replaces the reported ones if it exceeds them by _REPLACEMENT_MARGIN.
_ADD_THRESHOLD, _RETAIN_THRESHOLD, _REPLACEMENT_MARGIN = 0.97, 0.5, 0.3


class DetectorConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The header of a detector file. `format` also versions the definition of the rate inputs."""

    format: Literal[1] = 1
    architecture: Architecture
    inputs: resampling.InputKind
    every: int | None = Field(default=None, ge=1, description="Snapshots per step.")
    seen: tuple[str, ...] = Field(default=(), description="Digests of the training runs.")

    @pydantic.model_validator(mode="after")
    def _validate_input_count(self) -> Self:
        if self.architecture.features != resampling.INPUT_COUNTS[self.inputs]:
            raise ValueError(f"architecture.features does not match inputs={self.inputs}")
        return self


@dataclass(frozen=True)
class Detector:
    name: str
    description: DetectorConfig
    network: Network


def load_detector(path: Path | None = None) -> Detector:
    """Load the detector in `path`, or the shipped one, in evaluation mode."""
    stored = tensor_file.read_tensor_file(path or SHIPPED_DETECTOR_PATH, DetectorConfig)
    network = Network(stored.description.architecture)
    stored.load_weights(network)
    return Detector(stored.name, stored.description, network.to(select_device()).eval())


def save_detector(detector: Detector, path: Path) -> None:
    tensor_file.write_tensor_file(path, detector.description, detector.network.state_dict())


@dataclass(frozen=True)
class Predictions:
    """One prediction per step. Each applies until the next step."""

    rows: IntArray
    times: IntArray
    probability: FloatArray  # [steps, nodes]
    root_cause_mask: BoolArray  # [steps, nodes]


class StreamingDetector:
    """Runs a detector on a stream in constant memory. Earlier predictions are never revised.

    The network can be overconfident on jitter that its training set lacks. With `strict`, the
    default recipe on rate inputs therefore reports only nodes with a fault indicator.
    """

    def __init__(
        self, detector: Detector, node_count: int, edges: IntArray, strict: bool = True
    ) -> None:
        self._config = description = detector.description
        self._requires_indicator = strict and description.inputs == "rates"
        self._network = detector.network
        self._resampler = resampling.Resampler(edges, description.inputs, description.every)
        self._edges = torch.from_numpy(edges).to(next(self._network.parameters()).device)
        self._state: torch.Tensor | None = None
        self._root_cause_mask = np.zeros(node_count, bool)

    def push_snapshots(self, rows: IntArray) -> Predictions:
        """Consume `rows` [snapshots, nodes, 9]. Predictions do not depend on the block size."""
        return self.predict_steps(self._resampler.push_snapshots(rows))

    def predict_steps(self, batch: resampling.StepBatch) -> Predictions:
        """Return the predictions for the resampled steps in `batch`, and advance the state."""
        probability = np.zeros(batch.inputs.shape[:2])
        if len(probability):
            inputs = torch.from_numpy(batch.inputs).to(self._edges.device)
            predicted, self._state = self._network.predict(inputs, self._edges, self._state)
            probability[:] = predicted.cpu().numpy()
        root_cause_mask = probability > 0.5
        if self._config.architecture.recipe == "default":
            if self._requires_indicator:
                probability *= rates.has_fault_indicator(batch.inputs)
            for step, step_probability in enumerate(probability):
                root_cause_mask[step] = self._select_root_causes(step_probability)
        return Predictions(batch.rows, batch.times, probability, root_cause_mask)

    def _select_root_causes(self, probability: FloatArray) -> BoolArray:
        """Update and return the root cause mask. A node stays in it until another replaces it."""
        root_cause_mask = probability >= np.where(
            self._root_cause_mask, _RETAIN_THRESHOLD, _ADD_THRESHOLD
        )
        top_node = probability.argmax()
        is_alarm = probability[probability >= _MIN_CANDIDATE_PROBABILITY].sum() >= _ALARM_THRESHOLD
        if (
            is_alarm
            and probability[top_node]
            >= probability[self._root_cause_mask].max(initial=-1) + _REPLACEMENT_MARGIN
        ):
            root_cause_mask[top_node] = True
        if root_cause_mask.any():
            self._root_cause_mask = root_cause_mask
        return self._root_cause_mask
