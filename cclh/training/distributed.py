"""Data-parallel training under torchrun. In a single process, no function communicates."""

import contextlib
import os
from collections.abc import Iterator

import torch
import torch.distributed
from torch import Tensor, nn

from cclh.model.network import select_device


@contextlib.contextmanager
def open_process_group() -> Iterator[None]:
    """Join the process group that torchrun set up, with one GPU per process if there are any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


def get_world_size() -> int:
    return torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1


def get_rank() -> int:
    return torch.distributed.get_rank() if torch.distributed.is_initialized() else 0


def is_rank_zero() -> bool:
    """Return whether this process has rank 0. Only that one reports progress and writes files."""
    return get_rank() == 0


def wrap_data_parallel(module: nn.Module) -> nn.Module:
    """Return `module`, wrapped so that its gradients are averaged over the processes."""
    if get_world_size() == 1:
        return module
    # Parameters are unused when a batch lacks a modality, and in the first training stage.
    return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


def all_reduce_sum(values: Tensor) -> Tensor:
    """Return the sum of `values` over all processes, on the CPU."""
    if get_world_size() > 1:
        values = values.to(select_device())
        torch.distributed.all_reduce(values)
    return values.cpu()


def broadcast_bytes(content: bytes) -> bytes:
    """Return the `content` of rank 0. torch's broadcast of objects is avoided: it unpickles."""
    if get_world_size() == 1:
        return content
    payload = content if is_rank_zero() else b""
    length = int(all_reduce_sum(torch.tensor(len(payload))))
    if not length:
        return b""
    buffer = torch.frombuffer(bytearray(payload or length), dtype=torch.uint8).to(select_device())
    torch.distributed.broadcast(buffer, 0)
    return buffer.cpu().numpy().tobytes()
