"""The linear layer over cluster-specific features: a cluster's event reasons and metric names."""

import torch
from torch import Tensor, nn

from cclh.model.batch import SparseBatch
from cclh.model.grouping import sum_by

_SCOPE_COUNT = 3  # the vertex, its siblings, and its case


class ClusterSpecificLayer(nn.Module):
    """Logits for each vertex v and failure type t, linear in the sparse features x.

        logit_vt = w_0t . x_v + w_1t . (mean of x_j over v's siblings j)
                   + w_2t . log(1 + sum of x_j over v's case)

    Siblings are the other vertices of v's workload. Each w_st is the sum of a weight that all types
    share and a weight of type t.

    This layer is not in the paper. A few hundred cases are too few to train a deep network on
    hundreds of new inputs. On the event-only data sets, it is far more accurate than an embedding
    added to the vertex's state.

    Shapes:
        weight: [name_count, 3 scopes, 1 + type_count]
        output: [V, type_count]
    """

    weight: Tensor

    def __init__(self, name_count: int, type_count: int) -> None:
        super().__init__()
        # A buffer, not a parameter: `fit_cluster_specific_layer` fits it in a separate step.
        self.register_buffer("weight", torch.zeros(name_count, _SCOPE_COUNT, 1 + type_count))

    def forward(self, batch: SparseBatch) -> Tensor:
        return compute_logits(self.weight, batch)


def compute_logits(weight: Tensor, batch: SparseBatch) -> Tensor:
    """Return the output of a `ClusterSpecificLayer` with `weight`: [V, type_count]."""
    vertex_index, name_index = batch.sparse_indices
    vertex_count, name_count = len(batch.case_index), len(weight)
    workload_index, values = batch.workload_index, batch.sparse_values
    weight = weight[:, :, :1] + weight[:, :, 1:]
    vertex_term, contribution = sum_by(
        weight[:, :2].index_select(0, name_index) * values[:, None, None],
        vertex_index,
        vertex_count,
    ).unbind(1)
    # Subtract the vertex itself and its workload's vertex.
    member_counts = sum_by(torch.ones_like(workload_index), workload_index, vertex_count)
    sibling_counts = (member_counts - 2).clamp(min=1)
    workload_sums = sum_by(contribution, workload_index, vertex_count)
    sibling_sums = workload_sums.index_select(0, workload_index) - contribution
    sibling_term = sibling_sums / sibling_counts[workload_index, None]
    case_term = compute_case_features(batch, name_count) @ weight[:, 2]
    logits: Tensor = vertex_term + sibling_term + case_term.index_select(0, batch.case_index)
    return logits


def compute_case_features(batch: SparseBatch, name_count: int) -> Tensor:
    """Return log(1 + the sum of each feature over a case): [cases, name_count]."""
    vertex_index, name_index = batch.sparse_indices
    flat_index = batch.case_index[vertex_index] * name_count + name_index
    sums = sum_by(batch.sparse_values, flat_index, batch.case_count * name_count)
    return sums.view(-1, name_count).log1p()
