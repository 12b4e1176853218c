"""Fits the `ClusterSpecificLayer` to the errors that the rest of the network makes.

The problem is convex and small, so full-batch L-BFGS solves it; that scored better than updating
these weights along with the network's. It is solved when the second training stage starts.
After that stage, the network has memorized the training cases, so there is no residual to fit.
With only events, the network cannot tell the cases apart, so the problem is solved last.

Each weight has a Gaussian prior whose width grows with its feature's effect size. On some
systems the failure type shows at the culprit, and on others in a few features anywhere in the case.
The effect sizes tell which, and suppress the many features that are noise.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from cclh.features.inputs.cluster_specific import BIAS_NAMES, is_indicator
from cclh.model.batch import concatenate_sparse_batches
from cclh.model.cluster_specific import compute_case_features, compute_logits
from cclh.model.exemplars import Exemplar
from cclh.model.grouping import sum_by
from cclh.model.network import MASKED_LOGIT, Network, compute_case_logsumexp

# Guesses that bound time and memory.
_MAX_CASES = 4000
_MAX_ENTRIES = 1_000_000  # vertices and features, summed over the cases
_INFERENCE_BATCH_SIZE = 32
_MAX_ITERATIONS = 40
_LBFGS_HISTORY_SIZE = 10
_LOSS_TOLERANCE = 1e-2  # nats, summed over the cases
# A guess, in nats per case: below this loss, the layer has nothing to improve.
_MIN_MEAN_LOSS = 0.15
# A guess at the loss's second derivative per unit of a feature's sum of squares in a case.
_CURVATURE = 0.05

# The rest is tuned by cross-validation on the training splits of the two public event-only sets.
# The prior's standard deviation at an effect size of 1, for the shared and the per-type weights.
_PRIOR_SCALES = (
    (1.2, 1.0),  # a vertex's feature
    (0.85, 0.6),  # its difference from the mean of its siblings
    (0.0, 1.0),  # the sum over the case; a shared weight would shift all logits alike
)
# The prior's width is this power of the effect size, by scope. Each case has only one sum, so
# their effect sizes are the noisiest.
_EFFECT_EXPONENTS = (1.0, 1.0, 3.0)
_INDICATOR_PRIOR = (1.5, 2.0)  # the standard deviation for features that have no effect size
# A type's effect sizes are shrunk as if it had this many more cases with no effect.
_PSEUDO_CASE_COUNT = 2
_MIN_VARIANCE = 0.05  # limits the effect size of a rare feature
_POOLED_FRACTION = 0.5  # of a type's squared effect size, which is the mean over all types


def fit_cluster_specific_layer(network: Network, examples: Iterable[Exemplar]) -> None:
    """Update `network.local` in place from the faults in `examples`, if the network has one."""
    if network.local is None:
        return
    problem = _ResidualProblem(network, network.local.weight, _select_faults(examples))
    if problem.compute_losses(torch.zeros_like(network.local.weight)).mean() >= _MIN_MEAN_LOSS:
        network.local.weight += problem.solve_update()


def _select_faults(examples: Iterable[Exemplar]) -> Iterator[Exemplar]:
    entry_count = 0
    for fault in itertools.islice((e for e in examples if e.is_fault), _MAX_CASES):
        yield fault
        entry_count += len(fault.culprit_mask) + len(fault.inputs.local.names)
        if entry_count > _MAX_ENTRIES:
            return


class _ResidualProblem:
    """Penalized regression for an update to `weight`, with the network's output held fixed."""

    def __init__(self, network: Network, weight: Tensor, faults: Iterable[Exemplar]) -> None:
        self._shape, device = weight.shape, weight.device
        failure_types = network.config.failure_types
        type_indices = {name: index for index, name in enumerate(failure_types)}
        type_count = weight.shape[2] - 1
        batches, joint_log_probs, culprit_masks, labels = [], [], [], []
        has_only_events = True
        for chunk in itertools.batched(faults, _INFERENCE_BATCH_SIZE, strict=False):
            batch = network.build_batch([fault.inputs for fault in chunk])
            with torch.no_grad():
                output = network.eval()(batch)
            batches.append(concatenate_sparse_batches([batch]))  # frees the dense inputs
            joint_log_probs.append(output.culprit_log_probs.unsqueeze(1) + output.type_log_probs)
            culprit_masks += [fault.culprit_mask.copy() for fault in chunk]
            labels += [type_indices.get(fault.failure_type or "", type_count) for fault in chunk]
            has_only_events &= all(fault.has_only_events for fault in chunk)
        self._batch = concatenate_sparse_batches(batches)
        self._is_culprit = torch.from_numpy(np.concatenate(culprit_masks)).to(device)
        # [cases, types + 1]. The last class holds the faults whose type is unknown.
        self._classes = torch.eye(type_count + 1, device=device)[labels]
        is_correct_type = (self._classes[:, :-1] + self._classes[:, -1:]).bool()
        # Both are [V, types], with one entry per (vertex, failure type) pair.
        self._joint_log_probs = torch.cat(joint_log_probs)
        self._is_incorrect = ~(self._is_culprit[:, None] & is_correct_type[self._batch.case_index])
        self._is_labeled = self._classes[:, :-1].any(0)
        # With only events and zero weights, the network has no accuracy on other types to lose.
        self._is_constrained = not self._is_labeled.all() and (
            bool(weight.any()) or not has_only_events
        )
        names = network.config.local_names
        self._is_indicator = torch.tensor(list(map(is_indicator, names)), device=device)
        self._is_bias = torch.tensor([name in BIAS_NAMES for name in names], device=device)
        self._case_features = compute_case_features(self._batch, len(names))

    def compute_losses(self, update: Tensor) -> Tensor:
        """Return the negative log likelihood of each case's label after `update`: [cases]."""
        logits = self._joint_log_probs + compute_logits(update, self._batch)
        stacked = torch.stack([logits, logits.masked_fill(self._is_incorrect, MASKED_LOGIT)], dim=1)
        normalizer, label_mass = compute_case_logsumexp(stacked.logsumexp(2), self._batch).unbind(1)
        return normalizer - label_mass

    def solve_update(self) -> Tensor:
        """Return the update with the maximum posterior probability."""
        vertex_variance, case_variance = self._compute_variances()
        variance = torch.stack([vertex_variance, vertex_variance, case_variance], 1).unsqueeze(2)
        prior = self._compute_prior(variance)
        # In these units, the objective's second derivatives are similar, which L-BFGS needs.
        unit = (1 + _CURVATURE * self._batch.case_count * variance * prior**2).rsqrt()
        solution = torch.zeros_like(prior, requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [solution],
            max_iter=_MAX_ITERATIONS,
            tolerance_change=_LOSS_TOLERANCE,
            history_size=_LBFGS_HISTORY_SIZE,
            line_search_fn="strong_wolfe",
        )

        def evaluate_objective() -> Tensor:
            standardized = solution * unit
            losses = self.compute_losses(self._convert_to_update(standardized * prior))
            objective = losses.sum() + standardized.square().sum() / 2
            optimizer.zero_grad()
            torch.autograd.backward(objective)
            return objective

        optimizer.step(evaluate_objective)  # type: ignore[no-untyped-call]
        return self._convert_to_update(solution.detach() * unit * prior)

    def _convert_to_update(self, coefficients: Tensor) -> Tensor:
        """Convert from the features of `_PRIOR_SCALES`, with centered case sums, to the layer's."""
        vertex, difference, case = self._constrain_types(coefficients).unbind(1)
        offset = self._is_bias[:, None] * (self._case_features.mean(0) @ case)
        return torch.stack([vertex + difference - offset, -difference, case], 1)

    def _constrain_types(self, update: Tensor) -> Tensor:
        """Center the per-type weights over the labeled types, and zero those of other types.

        A feature can then separate labeled types, but not favor them over an inherited type. The
        labels hold no counterexample, so a feature such as rising latency would otherwise count
        for the only labeled type in every later failure.
        """
        if not self._is_constrained:
            return update
        by_type = update[:, :, 1:] * self._is_labeled
        mean = by_type.sum(2, keepdim=True) / self._is_labeled.sum().clamp(min=1)
        return torch.cat([update[:, :, :1], (by_type - mean) * self._is_labeled], dim=2)

    def _compute_variances(self) -> tuple[Tensor, Tensor]:
        """Return each feature's variance over the vertices, and that of its sums over the cases."""
        values, vertex_count = self._batch.sparse_values, len(self._batch.case_index)
        moments = torch.stack([values, values**2], 1) / vertex_count
        mean, mean_square = sum_by(moments, self._batch.sparse_indices[1], self._shape[0]).unbind(1)
        return (mean_square - mean**2).clamp(min=0), self._case_features.var(0, correction=0)

    def _compute_prior(self, variance: Tensor) -> Tensor:
        """Return the standard deviation of each coefficient: [names, 3 scopes, 1 + types]."""
        squared = self._compute_mean_differences() ** 2 / (variance + _MIN_VARIANCE)
        pooled = squared[:, :, self._classes.any(0)].mean(2, keepdim=True)
        by_type = torch.lerp(squared[:, :, :-1], pooled, _POOLED_FRACTION) * self._is_labeled
        column_kinds = [0] + [1] * len(self._is_labeled)
        scales = variance.new_tensor(_PRIOR_SCALES)[:, column_kinds]
        exponents = variance.new_tensor(_EFFECT_EXPONENTS).unsqueeze(1)
        prior = torch.cat([pooled, by_type], 2).sqrt() ** exponents * scales
        prior[self._is_indicator] = 0
        prior[self._is_indicator, 0] = variance.new_tensor(_INDICATOR_PRIOR)[column_kinds]
        return prior

    def _compute_mean_differences(self) -> Tensor:
        """Return how much each feature sets each class apart: [names, 3 scopes, types + 1].

        A culprit is compared with the other vertices of its case, and a case with other classes.
        """
        batch, classes = self._batch, self._classes
        indicators = torch.stack([self._is_culprit, torch.ones_like(self._is_culprit)], 1).float()
        weights = (
            indicators / sum_by(indicators, batch.case_index, batch.case_count)[batch.case_index]
        )
        contrast = (weights[:, :1] - weights[:, 1:]) * classes[batch.case_index]
        # The layer is linear, so this gradient is the sum of its features, weighted by `contrast`.
        probe = classes.new_zeros(self._shape[0], 3, 1 + classes.shape[1], requires_grad=True)
        [sums] = torch.autograd.grad(compute_logits(probe, batch), probe, contrast)
        vertex, siblings, _ = sums[:, :, 1:].unbind(1)
        counts = classes.sum(0)
        centered = self._case_features - self._case_features.mean(0)
        case = centered.T @ classes * batch.case_count / (batch.case_count - counts).clamp(min=1)
        return torch.stack([vertex, vertex - siblings, case], 1) / (counts + _PSEUDO_CASE_COUNT)
