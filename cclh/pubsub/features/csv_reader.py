"""Reads the executor's CSV files in blocks of snapshots."""

import csv
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from cclh.errors import InputError
from cclh.pubsub import constants
from cclh.pubsub.constants import EDGE_FILE, FEATURE_PREFIX, LABEL_PREFIX
from cclh.pubsub.features import runs
from cclh.pubsub.features.runs import IntArray

_CELLS_PER_NODE = 1 + constants.FEATURE_COUNT  # the name and the features
_BLOCK_CHARACTERS = 4 * 2**20  # a guess
_MONOTONIC_COLUMNS = [
    constants.LAST_EVENT_TIME,
    constants.LOOP_COUNT,
    constants.RECEIVED_COUNT,
    constants.PUBLISHED_COUNT,
]


def find_runs(
    paths: Sequence[Path], edge_path: Path | None = None, label_path: Path | None = None
) -> list[runs.Run]:
    """Return the runs in `paths`: feature files, or directories that are searched recursively.

    `edge_path` and `label_path` default to files in the directory of each feature file.
    """
    feature_paths: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
        matches = sorted(path.rglob(f"{FEATURE_PREFIX}*.csv")) if path.is_dir() else [path]
        if not matches:
            raise InputError(
                f"{path} contains no {FEATURE_PREFIX}*.csv; name the file of features itself"
            )
        feature_paths |= {file.resolve(): file for file in matches}
    if label_path and len(feature_paths) > 1:
        raise InputError(f"--fault_label requires exactly one run, got {len(feature_paths)}")
    return [_open_run(file, edge_path, label_path) for file in feature_paths.values()]


def _open_run(path: Path, edge_path: Path | None, label_path: Path | None) -> runs.Run:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    first_line = next((lines[0][1] for lines in _read_line_blocks(path)), None)
    if first_line is None:
        raise InputError(f"{path} contains no snapshots")
    cells = _split_csv_line(path, first_line)
    if len(cells) % _CELLS_PER_NODE:
        raise InputError(
            f"{path} is not a file of features, whose rows give each node's name and "
            f"{constants.FEATURE_COUNT} integers, separated by commas"
        )
    names = tuple(cells[::_CELLS_PER_NODE])

    edge_path = edge_path or path.with_name(EDGE_FILE)
    if not edge_path.is_file():
        raise InputError(f"{edge_path}, for the edges of {path.name}, is missing; see --edge_index")
    edge_pairs = _read_pairs(edge_path, "publisher,subscriber", len(names), len(names))

    sibling_label = path.with_name(path.name.replace(FEATURE_PREFIX, LABEL_PREFIX, 1))
    # A sweep's run has a fault, so require its label: without one it would count as healthy.
    if (
        not label_path
        and sibling_label != path
        and (sibling_label.exists() or "inject_at" in path.name)
    ):
        label_path = sibling_label
    if label_path and not label_path.is_file():
        raise InputError(f"{label_path}, for the label of {path.name}, is missing")
    injections = (
        _read_pairs(label_path, "node_index,inject_at", len(names), 2**63) if label_path else None
    )
    with path.open("rb") as file:
        origin = hashlib.file_digest(file, "sha256").hexdigest()
    return runs.Run(
        str(path),
        names,
        np.array(edge_pairs, np.int64).reshape(-1, 2).T.copy(),
        lambda: _read_snapshot_blocks(path, names),
        None if injections is None else tuple(runs.Injection(*pair) for pair in injections),
        path.resolve().parent.name,
        origin,
    )


def _read_line_blocks(path: Path) -> Iterator[list[tuple[int, str]]]:
    """Yield blocks of (line number, line), without blank lines."""
    line_numbers = itertools.count(1)
    try:
        with path.open(encoding="utf-8-sig") as file:
            while block := file.readlines(_BLOCK_CHARACTERS):
                numbered = zip(block, line_numbers, strict=False)
                if nonblank := [
                    (line_number, line) for line, line_number in numbered if line.strip(", \t\n")
                ]:
                    yield nonblank
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text") from error


def _split_csv_line(path: Path, line: str) -> list[str]:
    try:
        return next(csv.reader([line]))
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}") from error


def _read_pairs(
    path: Path, layout: str, node_count: int, second_limit: int
) -> list[tuple[int, int]]:
    """Return the rows of `path`, each in `range(node_count)` and `range(second_limit)`.

    `layout` names the two columns in error messages.
    """
    pairs = []
    for line_number, line in itertools.chain.from_iterable(_read_line_blocks(path)):
        try:
            first, second = map(int, _split_csv_line(path, line))
        except ValueError as error:
            raise InputError(
                f"{path}, line {line_number}: expected two integers, {layout}"
            ) from error
        if not (0 <= first < node_count and 0 <= second < second_limit):
            raise InputError(
                f"{path}, line {line_number}: {first},{second} is not a valid {layout} "
                f"for {node_count} nodes"
            )
        pairs.append((first, second))
    return pairs


def _read_snapshot_blocks(path: Path, names: tuple[str, ...]) -> Iterator[IntArray]:
    previous_row = None
    for block in _read_line_blocks(path):
        line_numbers, lines = zip(*block, strict=True)
        rows, is_valid = _parse_snapshots(path, lines, names)
        if not is_valid.all():
            raise InputError(
                f"{path}, line {line_numbers[is_valid.argmin()]}: "
                "expected the names of the first row, "
                f"each followed by {constants.FEATURE_COUNT} integers, none negative"
            )
        monotonic = rows[:, :, _MONOTONIC_COLUMNS]
        first_row = monotonic[:1] if previous_row is None else previous_row
        decreases = np.diff(monotonic, axis=0, prepend=first_row) < 0
        if decreases.any():
            raise InputError(
                f"{path}, line {line_numbers[decreases.any(axis=(1, 2)).argmax()]}: "
                "a clock or counter decreases; expected one run in time order"
            )
        previous_row = monotonic[-1:]
        yield rows


def _parse_snapshots(
    path: Path, lines: Sequence[str], names: tuple[str, ...]
) -> tuple[IntArray, runs.BoolArray]:
    """Return [rows, nodes, 9] snapshots and a [rows] mask of the well-formed ones."""
    # The extra last column detects rows with too many cells.
    columns = [str(index) for index in range(len(names) * _CELLS_PER_NODE + 1)]
    schema = dict.fromkeys(columns, pl.Int64) | dict.fromkeys(columns[::_CELLS_PER_NODE], pl.String)
    text = ",".join(columns) + "\n" + "".join(lines)
    try:
        table = pl.read_csv(
            text.encode(), schema=schema, ignore_errors=True, truncate_ragged_lines=True
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is not valid CSV; check its quotes") from error
    if table.height != len(lines):
        raise InputError(f"{path} is not valid CSV; check its quotes")
    values = table.select(pl.col(pl.Int64).fill_null(-1)).to_numpy(order="c")
    name_matches = (
        pl.nth(node * _CELLS_PER_NODE).eq_missing(name) for node, name in enumerate(names)
    )
    is_valid = (
        table.select(pl.all_horizontal(*name_matches, pl.last().is_null())).to_series().to_numpy()
    )
    return values.reshape(len(lines), -1, constants.FEATURE_COUNT), is_valid & (values >= 0).all(
        axis=1
    )
