"""Reductions over the rows of a tensor that have the same group index.

torch-geometric has the same functions, but importing it takes longer than importing torch, and only
the graph attention layers need it.
"""

from torch import Tensor


def sum_by(values: Tensor, group: Tensor, group_count: int) -> Tensor:
    """Return the sum of the rows of `values` in each `group`, as [group_count, ...]."""
    return values.new_zeros(group_count, *values.shape[1:]).index_add_(0, group, values)


def average_by(values: Tensor, group: Tensor, group_count: int) -> Tensor:
    """Return the mean of the rows of `values` [rows, width] in each `group`; 0 for an empty one."""
    counts = sum_by(values.new_ones(len(group), 1), group, group_count)
    return sum_by(values, group, group_count) / counts.clamp(min=1)


def max_by(values: Tensor, group: Tensor, group_count: int) -> Tensor:
    """Return the maximum of the rows of `values` in each `group`; 0 for an empty one."""
    index = group.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    result = values.new_zeros(group_count, *values.shape[1:])
    return result.scatter_reduce_(0, index, values, "amax", include_self=False)


def compute_softmax_by(values: Tensor, group: Tensor, group_count: int) -> Tensor:
    """Return the softmax of `values` [rows] within each `group`."""
    odds = (values - max_by(values.detach(), group, group_count).index_select(0, group)).exp()
    return odds / sum_by(odds, group, group_count).index_select(0, group)
