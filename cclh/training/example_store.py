"""Keeps training examples in a temporary file, so that memory does not grow with the data set."""

import os
from array import array
from collections.abc import Iterator, Sequence
from typing import BinaryIO, overload

import msgspec
import numpy as np

from cclh.model.exemplars import flatten_inputs, restore_inputs
from cclh.training.examples import Example


class _Array(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    content: memoryview


class _Record(msgspec.Struct, array_like=True):
    arrays: dict[str, _Array]
    modality_names: list[str]
    feature_names: list[str]
    failure_type: str | None
    is_workload_label: bool
    second_culprit: int | None


_DECODER = msgspec.msgpack.Decoder(_Record)


def encode_example(example: Example) -> bytes:
    """Return `example` as MessagePack. The format is not stable between versions."""
    inputs = example.inputs
    arrays = flatten_inputs(inputs) | {"target": example.culprit_mask}
    record = _Record(
        {
            key: _Array(values.dtype.str, values.shape, memoryview(values.tobytes()))
            for key, values in arrays.items()
        },
        list(inputs.modalities),
        inputs.local.names,
        example.failure_type,
        example.is_workload_label,
        example.second_culprit,
    )
    return msgspec.msgpack.encode(record)


def decode_example(content: bytes) -> Example:
    """Invert `encode_example`. The arrays are read-only views of `content`."""
    record = _DECODER.decode(content)
    arrays = {
        key: np.frombuffer(stored.content, stored.dtype).reshape(stored.shape)
        for key, stored in record.arrays.items()
    }
    return Example(
        restore_inputs(arrays, record.modality_names, record.feature_names),
        arrays["target"],
        record.failure_type,
        record.is_workload_label,
        record.second_culprit,
    )


class _LazySequence[E](Sequence[E]):
    """A sequence whose items are loaded on access. A slice is a view."""

    def load_item(self, index: int) -> E:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> E: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[E]: ...
    def __getitem__(self, index: int | slice) -> E | Sequence[E]:
        indices = range(len(self))
        if isinstance(index, slice):
            return Subset(self, indices[index])
        return self.load_item(indices[index])

    def __iter__(self) -> Iterator[E]:
        return map(self.load_item, range(len(self)))


class Subset[E](_LazySequence[E]):
    """A view of `items` at `indices`."""

    def __init__(self, items: Sequence[E], indices: Sequence[int]) -> None:
        self._items, self._indices = items, indices

    def __len__(self) -> int:
        return len(self._indices)

    def load_item(self, index: int) -> E:
        return self._items[self._indices[index]]


class ExampleStore(_LazySequence[Example]):
    """An append-only sequence of examples in the empty `file`. Threads may read concurrently."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._offsets = file, array("Q", [0])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append_encoded(self, content: bytes) -> None:
        """Append an example that `encode_example` returned."""
        self._file.write(content)
        self._file.flush()
        self._offsets.append(self._offsets[-1] + len(content))

    def load_item(self, index: int) -> Example:
        start, end = self._offsets[index : index + 2]
        return decode_example(os.pread(self._file.fileno(), end - start, start))
