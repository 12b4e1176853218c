"""Rehearsal, which prevents catastrophic forgetting during fine-tuning.

Each step adds a knowledge distillation loss against the parent model's outputs, on simulated cases
of every type and on the exemplars in the parent's file, which cover what it learned on a cluster.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cclh.features.inputs.schema import Inputs
from cclh.model.config import ModelConfig
from cclh.model.exemplars import Exemplar, encode_exemplars
from cclh.model.network import MASKED_LOGIT, Network, NetworkOutput
from cclh.training.rehearsal_inputs import load_rehearsal_inputs

# Guesses, checked on bookinfo: rehearsed cases per pool in one step, and the weight of their loss.
_BATCH_SIZE, _LOSS_WEIGHT = 4, 2.0
_INFERENCE_BATCH_SIZE = 32  # a guess: bounds memory
# A guess: enough to cover several culprits of a type.
_EXEMPLARS_PER_TYPE = 4
# A guess: bounds memory, and leaves substitutes for cases that are too large.
_MAX_CANDIDATES_PER_TYPE = 8
# Derived: a quarter of the largest model that an RCAModel accepts.
_MAX_EXEMPLAR_BYTES = 16 * 2**20


@dataclass(frozen=True)
class DistillationTarget:
    """The inputs of one case, and the parent model's output for them."""

    inputs: Inputs
    output: NetworkOutput


class RehearsalSet:
    """Two pools of distillation targets: simulated cases, and the parent's `exemplars`.

    Create it before `network` is trained, while its outputs are still the parent's.
    """

    def __init__(
        self,
        network: Network,
        parent_types: Collection[str],
        labeled_types: Collection[str],
        exemplars: Sequence[Exemplar],
    ) -> None:
        self.exemplars = exemplars
        types = network.config.failure_types
        self._is_new_type, self._is_unlabeled = (
            torch.tensor([name not in included for name in types] or [False], device=network.device)
            for included in (parent_types, labeled_types)
        )
        pools = (
            load_rehearsal_inputs(network.config),
            [exemplar.inputs for exemplar in exemplars],
        )
        self._pools = [_predict_targets(network, pool, self._is_new_type) for pool in pools if pool]

    def mask_unlabeled_types(self, log_probs: Tensor, labels: Tensor) -> Tensor:
        """Renormalize `log_probs` [cases, types] without the types that have no labeled case.

        Otherwise each step would lower those types, with no case to raise them again. A type stays
        if it outscores the label. All stay for a label that the parent lacks, which has yet to gain
        a margin. `labels` [cases] holds type indices, or -1.
        """
        label_log_probs = log_probs.gather(1, labels.clamp(min=0).unsqueeze(1))
        is_masked = self._is_unlabeled & (log_probs < label_log_probs)
        is_masked &= ~self._is_new_type[labels].unsqueeze(1)
        return log_probs.masked_fill(is_masked, MASKED_LOGIT).log_softmax(1)

    def sample_targets(self, rng: np.random.Generator) -> list[DistillationTarget]:
        """Draw the cases of one step from each pool."""
        return [
            pool[index]
            for pool in self._pools
            for index in rng.permutation(len(pool))[:_BATCH_SIZE]
        ]


def compute_distillation_loss(
    output: NetworkOutput, targets: Sequence[DistillationTarget]
) -> Tensor:
    """Return the weighted KL divergence from the parent. `targets` are the batch's last cases."""
    parent_culprits = torch.cat([target.output.culprit_log_probs for target in targets])
    parent_types = torch.cat([target.output.type_log_probs for target in targets])
    rows = slice(len(output.culprit_log_probs) - len(parent_culprits), None)
    type_loss = (parent_types.exp() * (parent_types - output.type_log_probs[rows])).sum(1)
    vertex_loss = parent_culprits - output.culprit_log_probs[rows] + type_loss
    loss = (parent_culprits.exp() * vertex_loss).sum()
    if output.fault_logit is not None:
        logits = (target.output.fault_logit for target in targets)
        parent_logit = torch.cat([logit for logit in logits if logit is not None])
        loss = loss + _compute_binary_divergence(output.fault_logit[-len(targets) :], parent_logit)
    if output.membership_logit is not None:
        logits = (target.output.membership_logit for target in targets)
        parent_logit = torch.cat([logit for logit in logits if logit is not None])
        loss = loss + _compute_binary_divergence(output.membership_logit[rows], parent_logit)
    return _LOSS_WEIGHT * loss


def _compute_binary_divergence(logit: Tensor, parent_logit: Tensor) -> Tensor:
    cross_entropy = functools.partial(
        nn.functional.binary_cross_entropy_with_logits,
        target=parent_logit.sigmoid(),
        reduction="sum",
    )
    return cross_entropy(logit) - cross_entropy(parent_logit)


def select_exemplars(
    current: Iterable[Exemplar], inherited: Sequence[Exemplar], config: ModelConfig
) -> dict[str, Tensor]:
    """Return the tensors of up to `_EXEMPLARS_PER_TYPE` cases of each class, within the size limit.

    Selection is round-robin: every class gets one exemplar before any gets a second.
    """
    ranked = []
    for source in (current, inherited):
        counts: Counter[tuple[bool, str | None]] = Counter()
        for exemplar in source:
            counts[key := _get_class(exemplar)] += 1
            if counts[key] <= _MAX_CANDIDATES_PER_TYPE:
                ranked.append((counts[key], exemplar))
    selected, byte_count, counts = [], 0, Counter()
    for _, exemplar in sorted(ranked, key=lambda pair: pair[0]):
        if counts[key := _get_class(exemplar)] == _EXEMPLARS_PER_TYPE:
            continue
        size = sum(tensor.nbytes for tensor in encode_exemplars([exemplar], config).values())
        if byte_count + size <= _MAX_EXEMPLAR_BYTES:
            selected.append(exemplar)
            counts[key] += 1
            byte_count += size
    return encode_exemplars(selected, config)


def _get_class(exemplar: Exemplar) -> tuple[bool, str | None]:
    return exemplar.is_fault, exemplar.failure_type


def _predict_targets(
    network: Network, pool: Sequence[Inputs], is_new_type: Tensor
) -> list[DistillationTarget]:
    """Return the output of `network` for each case, with probability 0 for the new types."""
    targets = []
    for chunk in itertools.batched(pool, _INFERENCE_BATCH_SIZE, strict=False):
        batch = network.build_batch(chunk)
        with torch.no_grad():
            output = network.eval()(batch)
        type_log_probs = output.type_log_probs.masked_fill(is_new_type, MASKED_LOGIT).log_softmax(1)
        for index, inputs in enumerate(chunk):
            rows = batch.case_index == index
            logit = None if output.fault_logit is None else output.fault_logit[index : index + 1]
            membership = None if output.membership_logit is None else output.membership_logit[rows]
            case_output = NetworkOutput(
                output.culprit_log_probs[rows], type_log_probs[rows], logit, membership
            )
            targets.append(DistillationTarget(inputs, case_output))
    return targets
