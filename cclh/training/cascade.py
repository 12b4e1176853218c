"""Cascaded conditional learning (section IV-D of CCLH): train the scorer, then both heads."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cclh.model.batch import Batch, copy_to_device
from cclh.model.grouping import max_by, sum_by
from cclh.model.network import MASKED_LOGIT, Network, compute_case_logsumexp
from cclh.training import loop
from cclh.training.cluster_specific import fit_cluster_specific_layer
from cclh.training.examples import Example
from cclh.training.rehearsal import DistillationTarget, RehearsalSet, compute_distillation_loss
from cclh.utils.arrays import Bools

_VALIDATION_BATCH_SIZE = 128  # a guess: bounds memory
_MEMBERSHIP_WEIGHT = 0.5  # a guess


@dataclass(frozen=True)
class Losses:
    """Losses and counts, summed over a batch."""

    localization: Tensor  # equation 12, plus the cross-entropies of the fault and membership heads
    classification: Tensor  # the second term of equation 13
    hit_count: Tensor  # faults whose culprit is ranked first
    fault_count: Tensor
    distillation: Tensor | float = 0.0


@dataclass(frozen=True)
class LabeledBatch:
    """The tensors of one step. The cases of `rehearsed` follow the labeled ones in `inputs`."""

    inputs: Batch
    is_culprit: Tensor  # [the labeled cases' vertices]
    is_second_culprit: Tensor  # likewise
    is_fault: Tensor  # [labeled cases]
    type_labels: Tensor  # [labeled cases]: indices into the model's failure types, or -1
    rehearsed: Sequence[DistillationTarget]


def collate_labeled_batch(
    network: Network, examples: Sequence[Example], rehearsed: Sequence[DistillationTarget] = ()
) -> LabeledBatch:
    """Collate `examples` and `rehearsed` for one forward pass, whose fixed cost dominates."""
    failure_types = network.config.failure_types
    labels = (
        np.concatenate([example.culprit_mask for example in examples]),
        np.concatenate([_mask_second_culprit(example) for example in examples]),
        [example.is_fault for example in examples],
        [
            failure_types.index(example.failure_type) if example.failure_type else -1
            for example in examples
        ],
    )
    is_culprit, is_second, is_fault, type_labels = (
        copy_to_device(label, network.device) for label in labels
    )
    inputs = [example.inputs for example in examples] + [target.inputs for target in rehearsed]
    return LabeledBatch(
        network.build_batch(inputs), is_culprit, is_second, is_fault, type_labels, rehearsed
    )


def compute_losses(
    network: Network, labeled: LabeledBatch, rehearsal_set: RehearsalSet | None = None
) -> Losses:
    """Run `network` on `labeled`. No operation waits for the device."""
    is_culprit, is_second = labeled.is_culprit, labeled.is_second_culprit
    is_fault, type_labels = labeled.is_fault, labeled.type_labels
    output = network(labeled.inputs)
    distillation = (
        compute_distillation_loss(output, labeled.rehearsed) if labeled.rehearsed else 0.0
    )
    rows, case_count = slice(len(is_culprit)), len(is_fault)
    case_index = labeled.inputs.case_index[rows]
    batch = dataclasses.replace(labeled.inputs, case_index=case_index, case_count=case_count)
    # A second culprit is no error, so the first is ranked among the remaining vertices.
    log_probs = output.culprit_log_probs[rows].masked_fill(is_second, MASKED_LOGIT)
    log_probs = log_probs - compute_case_logsumexp(log_probs, batch)[case_index]
    label_log_probs = log_probs.masked_fill(~is_culprit, MASKED_LOGIT)
    log_likelihood = compute_case_logsumexp(label_log_probs, batch)
    localization = -log_likelihood.masked_fill(~is_fault, 0).sum()
    if output.membership_logit is not None:
        localization = localization + _compute_membership_loss(
            output.membership_logit[rows], is_culprit | is_second, batch.workload_index[rows]
        )
    if output.fault_logit is not None:
        localization = localization + nn.functional.binary_cross_entropy_with_logits(
            output.fault_logit[:case_count], is_fault.float(), reduction="sum"
        )

    # The type loss applies only to the culprit's vertices, weighted by their probabilities.
    weight = (label_log_probs - log_likelihood[case_index]).detach().exp().unsqueeze(1)
    type_log_probs = sum_by(weight * output.type_log_probs[rows], case_index, case_count)
    if rehearsal_set:
        type_log_probs = rehearsal_set.mask_unlabeled_types(type_log_probs, type_labels)
    classification = nn.functional.nll_loss(
        type_log_probs, type_labels, ignore_index=-1, reduction="sum"
    )

    other_log_probs = log_probs.detach().masked_fill(is_culprit, MASKED_LOGIT)
    margin = max_by(label_log_probs.detach(), case_index, case_count)
    margin = margin - max_by(other_log_probs, case_index, case_count)
    hit_count = ((margin > 0) & is_fault).sum()
    return Losses(localization, classification, hit_count, is_fault.sum(), distillation)


def _mask_second_culprit(example: Example) -> Bools:
    """Return a mask of the vertices in the workload of `example.second_culprit`."""
    group = example.inputs.group
    if example.second_culprit is None:
        return np.zeros(len(group), dtype=bool)
    mask: Bools = (group == group[example.second_culprit]) & ~example.culprit_mask
    return mask


def _compute_membership_loss(logit: Tensor, is_culprit: Tensor, group: Tensor) -> Tensor:
    """Return the binary cross-entropy of `logit` [V], summed over workloads."""
    target = max_by(is_culprit.float(), group, len(group))
    is_representative = group == torch.arange(len(group), device=group.device)
    return _MEMBERSHIP_WEIGHT * nn.functional.binary_cross_entropy_with_logits(
        logit, target, is_representative.float(), reduction="sum"
    )


class CascadeTask(loop.Task[Example, LabeledBatch]):
    """Trains the scorer first, and adds the classification loss in a second stage.

    The second stage starts when the training HR@1 exceeds `theta`, when the score stalls, or after
    half the epochs. If `theta` is None, it falls linearly from 1 to 0 over that half, which
    automates the top-down search that section VI-B of the paper recommends. With
    `should_fit_layer`, the cluster-specific layer is fitted between the stages.
    """

    classifying: Tensor  # 1 in the second stage; a buffer, so that checkpoints store it

    def __init__(
        self,
        network: Network,
        training_set: Sequence[Example],
        validation_set: Sequence[Example],
        epoch_count: int,
        theta: float | None,
        rehearsal_set: RehearsalSet | None = None,
        should_fit_layer: bool = True,
    ) -> None:
        super().__init__()
        self._should_fit_layer = should_fit_layer
        self.network = network
        self._training_set, self._validation_set = training_set, validation_set
        self._rehearsal_set = rehearsal_set
        self._max_first_stage_epochs, self._theta = epoch_count // 2, theta
        self.register_buffer("classifying", torch.tensor(0.0))
        self._is_classifying = False  # a copy on the host, which a step reads without waiting
        self.register_load_state_dict_post_hook(CascadeTask._restore_stage)  # type: ignore[no-untyped-call]
        if theta == 0 or epoch_count == 1:
            self._start_second_stage()

    def collate_examples(
        self, examples: Sequence[Example], rng: np.random.Generator
    ) -> LabeledBatch:
        rehearsed = self._rehearsal_set.sample_targets(rng) if self._rehearsal_set else ()
        return collate_labeled_batch(self.network, examples, rehearsed)

    def forward(self, batch: LabeledBatch) -> loop.StepResult:
        losses = compute_losses(self.network, batch, self._rehearsal_set)
        loss = losses.localization
        if self._is_classifying:
            loss = loss + losses.classification
        return loop.StepResult(loss + losses.distillation, losses.hit_count, losses.fault_count)

    def compute_score(self, epoch: loop.EpochResult) -> float:
        if not self._validation_set:
            return epoch.loss
        batches = itertools.batched(self._validation_set, _VALIDATION_BATCH_SIZE, strict=False)
        return float(
            sum(self(collate_labeled_batch(self.network, batch)).loss for batch in batches)
        )

    def get_stage_name(self) -> str:
        return "culprit and type" if self._is_classifying else "culprit"

    def advance_stage(self, epoch: loop.EpochResult, is_stalled: bool) -> bool:
        if self._is_classifying:
            return False
        max_epochs = self._max_first_stage_epochs
        theta = 1 - epoch.number / max_epochs if self._theta is None else self._theta
        if epoch.hit_rate > theta or is_stalled or epoch.number >= max_epochs:
            self._start_second_stage()
        return self._is_classifying

    def _restore_stage(self, _: object) -> None:
        self._is_classifying = bool(self.classifying)

    def _start_second_stage(self) -> None:
        self.classifying.fill_(1)
        self._is_classifying = True
        if self._should_fit_layer:
            self.fit_layer()

    def fit_layer(self) -> None:
        """Fit the cluster-specific layer to the training set and the parent's exemplars."""
        inherited = self._rehearsal_set.exemplars if self._rehearsal_set else ()
        fit_cluster_specific_layer(self.network, itertools.chain(inherited, self._training_set))
