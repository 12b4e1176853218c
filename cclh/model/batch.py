"""Mini-batches: several cases as one disconnected hypergraph, so that no layer loops over cases.

Every index that depends on the data is computed here, on the host. Selecting rows by a mask on a
GPU would make the host wait for the size of the result.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cclh.features.inputs.schema import Inputs


@dataclass(frozen=True)
class Memberships:
    """The sparse incidence matrix. Each tensor has one entry per (vertex, hyperedge) pair."""

    vertex_index: Tensor
    edge_index: Tensor
    edge_type: Tensor
    is_hub: Tensor  # whether the vertex is the hyperedge's hub, such as the callee of a call
    hub_rows: Tensor  # [hubs]: the indices at which `is_hub` is true
    edge_count: int


@dataclass(frozen=True)
class SparseBatch:
    """The cluster-specific features of `case_count` cases with V vertices in total."""

    case_index: Tensor  # [V]: the case to which each vertex belongs
    case_count: int
    workload_index: Tensor  # [V]: the vertex that represents each vertex's workload
    sparse_indices: Tensor  # [2, entries]: the vertex and the name index of each feature
    sparse_values: Tensor  # [entries]


@dataclass(frozen=True)
class Batch(SparseBatch):
    """All of the network's input tensors. P is the number of vertices that have a modality."""

    present_rows: dict[str, Tensor]  # per modality: [P], the indices of those vertices
    sequences: dict[str, Tensor]  # per modality: [P, windows, width], zero-padded at the end
    summaries: dict[str, Tensor]  # per modality: [P, summary_width]
    is_present: Tensor  # [V, modalities]
    sequence_lengths: Tensor  # [V]: the number of windows before padding
    vertex_features: Tensor  # [V, width]
    neighborhood_features: Tensor  # [V, width]
    is_workload: Tensor  # [V]
    memberships: Memberships


def copy_to_device(array: ArrayLike, device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`, without waiting for the device's queued work."""
    tensor = torch.from_numpy(np.asarray(array))
    if device.type == "cpu":
        return tensor
    if device.type == "cuda" and tensor.numel():  # only a copy from pinned memory is asynchronous
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def collate_inputs(
    cases: Sequence[Inputs], device: torch.device, name_indices: Mapping[str, int]
) -> Batch:
    """Concatenate `cases` into one batch on `device`.

    Cluster-specific features whose name is not in `name_indices` are dropped.
    """
    modalities = list(cases[0].modalities)
    vertex_counts = [len(case.is_workload) for case in cases]
    lengths = [case.modalities[modalities[0]].sequence.shape[1] for case in cases]
    vertex_offsets = np.cumsum([0, *vertex_counts])
    edge_offsets = np.cumsum([0, *(case.incidence.edge.max(initial=-1) + 1 for case in cases)])
    is_present = {
        name: np.concatenate([case.modalities[name].present for case in cases])
        for name in modalities
    }
    is_hub = np.concatenate([case.incidence.is_hub for case in cases])

    def concatenate_arrays(arrays: Iterable[ArrayLike]) -> Tensor:
        return copy_to_device(np.concatenate(list(arrays)), device)

    def pad_sequences(name: str) -> Tensor:
        width = cases[0].modalities[name].sequence.shape[2]
        padded = np.zeros((is_present[name].sum(), max(lengths), width), dtype=np.float32)
        start = 0
        for case, length in zip(cases, lengths, strict=True):
            rows = case.modalities[name].sequence[case.modalities[name].present]
            padded[start : start + len(rows), :length] = rows
            start += len(rows)
        return copy_to_device(padded, device)

    return Batch(
        **vars(_collate_sparse_features(cases, device, name_indices)),
        present_rows={
            name: copy_to_device(np.flatnonzero(mask), device) for name, mask in is_present.items()
        },
        sequences={name: pad_sequences(name) for name in modalities},
        summaries={
            name: concatenate_arrays(
                case.modalities[name].summary[case.modalities[name].present] for case in cases
            )
            for name in modalities
        },
        is_present=copy_to_device(np.stack(list(is_present.values()), 1), device),
        sequence_lengths=copy_to_device(np.repeat(lengths, vertex_counts), device),
        vertex_features=concatenate_arrays(case.vertex_features for case in cases),
        neighborhood_features=concatenate_arrays(case.neighbor_features for case in cases),
        is_workload=concatenate_arrays(case.is_workload for case in cases),
        memberships=Memberships(
            vertex_index=concatenate_arrays(
                case.incidence.vertex + vertex_offsets[i] for i, case in enumerate(cases)
            ),
            edge_index=concatenate_arrays(
                case.incidence.edge + edge_offsets[i] for i, case in enumerate(cases)
            ),
            edge_type=concatenate_arrays(case.incidence.type for case in cases),
            is_hub=copy_to_device(is_hub, device),
            hub_rows=copy_to_device(np.flatnonzero(is_hub), device),
            edge_count=int(edge_offsets[-1]),
        ),
    )


def _collate_sparse_features(
    cases: Sequence[Inputs], device: torch.device, name_indices: Mapping[str, int]
) -> SparseBatch:
    vertex_counts = [len(case.is_workload) for case in cases]
    offsets = np.cumsum([0, *vertex_counts])
    vertices = np.concatenate([case.local.vertex + offsets[i] for i, case in enumerate(cases)])
    names = np.array(
        [name_indices.get(name, -1) for case in cases for name in case.local.names], int
    )
    values = np.concatenate([case.local.value for case in cases])
    groups = np.concatenate([case.group + offsets[i] for i, case in enumerate(cases)])
    is_indexed = names >= 0
    return SparseBatch(
        case_index=copy_to_device(np.repeat(np.arange(len(cases)), vertex_counts), device),
        case_count=len(cases),
        workload_index=copy_to_device(groups, device),
        sparse_indices=copy_to_device(np.stack([vertices[is_indexed], names[is_indexed]]), device),
        sparse_values=copy_to_device(values[is_indexed], device),
    )


def concatenate_sparse_batches(batches: Sequence[SparseBatch]) -> SparseBatch:
    """Return the cases of all `batches` as one batch."""
    case_indices, workload_indices, sparse_indices = [], [], []
    case_count = vertex_count = 0
    for batch in batches:
        vertex_index, name_index = batch.sparse_indices
        case_indices.append(batch.case_index + case_count)
        workload_indices.append(batch.workload_index + vertex_count)
        sparse_indices.append(torch.stack([vertex_index + vertex_count, name_index]))
        case_count += batch.case_count
        vertex_count += len(batch.case_index)
    return SparseBatch(
        case_index=torch.cat(case_indices),
        case_count=case_count,
        workload_index=torch.cat(workload_indices),
        sparse_indices=torch.cat(sparse_indices, 1),
        sparse_values=torch.cat([batch.sparse_values for batch in batches]),
    )
