"""Writes the reference executor's three CSV files, without a header and with CRLF line endings."""

import contextlib
import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from cclh.pubsub import constants
from cclh.pubsub.execution import executor, node_features
from cclh.pubsub.graph import schema
from cclh.utils.files import write_file_atomically

_BUFFER_BYTES = 2**20  # a guess


def write_features(graph: schema.Graph, steps: Iterable[executor.Step], path: Path) -> None:
    """Write the features of all nodes per row. Only the changed node is formatted again."""
    formats = [
        _quote_csv_field(node.name).replace(b"%", b"%%") + b",%d" * constants.FEATURE_COUNT
        for node in graph.nodes
    ]
    formats[-1] += b"\r\n"
    cells = [
        row_format % tuple(values)
        for row_format, values in zip(
            formats, node_features.build_initial_features(graph), strict=True
        )
    ]
    with open_atomically(path) as file:
        for node, values, is_row in node_features.iter_feature_updates(graph, steps):
            cells[node] = formats[node] % tuple(values)
            if is_row:
                file.write(b",".join(cells))


def encode_pairs(pairs: Iterable[tuple[int, int]]) -> bytes:
    """Encode edges or labels as CSV lines."""
    return b"".join(b"%d,%d\r\n" % pair for pair in pairs)


def write_pairs(pairs: Iterable[tuple[int, int]], path: Path) -> None:
    with open_atomically(path) as file:
        file.write(encode_pairs(pairs))


@contextlib.contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for an atomic write. Symbolic links, pipes and devices are written directly."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        with path.open("wb") as file:
            yield file
        return
    with (
        write_file_atomically(path) as temporary_path,
        temporary_path.open("wb", buffering=_BUFFER_BYTES) as file,
    ):
        yield file


def _quote_csv_field(name: str) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow([name])
    return line.getvalue().removesuffix("\r\n").encode()
