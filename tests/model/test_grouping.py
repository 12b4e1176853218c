"""Tests of the reductions by group, against torch-geometric's."""

import pytest
import torch
from torch_geometric.utils import scatter, softmax

from cclh.model import grouping

GROUP, GROUP_COUNT = torch.tensor([3, 0, 3, 1, 3, 0]), 5


@pytest.mark.parametrize(
    ("function", "reduction"),
    [(grouping.sum_by, "sum"), (grouping.average_by, "mean"), (grouping.max_by, "max")],
)
def test_values_and_gradients_equal_those_of_scatter(function, reduction):
    values = torch.randn(6, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    actual = function(values, GROUP, GROUP_COUNT)
    expected = scatter(values, GROUP, 0, GROUP_COUNT, reduction)
    torch.testing.assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(result.square().sum(), values) for result in (actual, expected)
    ]
    torch.testing.assert_close(*gradients)


def test_softmax_does_not_overflow():
    values = torch.tensor([1000.0, -1000.0, 999.0, 0.0, -5.0, -1001.0])
    actual = grouping.compute_softmax_by(values, GROUP, GROUP_COUNT)
    torch.testing.assert_close(actual, softmax(values, GROUP, num_nodes=GROUP_COUNT))
