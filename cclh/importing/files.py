"""Lists the files to import, and reads each as UTF-8 within the size limits."""

import gzip
import io
import itertools
import json
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from cclh.errors import InputError
from cclh.snapshot.serialization import HEADER_FILE_NAME

STANDARD_INPUT = Path("-")
# Guesses. The sizes are of uncompressed data, and an import needs several times as much memory.
MAX_FILE_COUNT = 50_000
MAX_FILE_BYTES = 512 * 2**20
MAX_TOTAL_BYTES = 2 * 2**30
_GZIP_SIGNATURE = b"\x1f\x8b"
_BINARY_PROBE_BYTES = 1024  # derived: includes the padding of a tar header
_MAX_NUL_COUNT = 3  # a guess: a log may have a stray one, and a zip header has more


def list_input_files(paths: Sequence[Path]) -> list[Path]:
    """Return the files in `paths` and, recursively, in their directories, each file once."""
    files = list(
        itertools.islice(itertools.chain.from_iterable(map(_list_files, paths)), MAX_FILE_COUNT + 1)
    )
    if len(files) > MAX_FILE_COUNT:
        raise InputError(f"there are more than {MAX_FILE_COUNT:,} files, which is the limit")
    # /var/log/containers links to the files in /var/log/pods.
    files = list({path.resolve(): path for path in files}.values())
    check_total_size(sum(path.stat().st_size for path in files if path.is_file()))
    return files


def check_total_size(size: int) -> None:
    if size > MAX_TOTAL_BYTES:
        raise InputError(
            f"the files have more than {MAX_TOTAL_BYTES // 2**30} GiB in total, which is the limit"
        )


def read_content(path: Path) -> bytes | None:
    """Return the text in `path` as UTF-8 with LF line endings, or None if the file is binary."""
    if path == STANDARD_INPUT:
        content = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    else:
        _check_file_size(path.stat().st_size)
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    _check_file_size(len(content))
    if content.startswith(_GZIP_SIGNATURE):
        try:
            content = gzip.open(io.BytesIO(content)).read(MAX_FILE_BYTES + 1)  # noqa: SIM115
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"the gzip data is truncated or corrupt: {error}") from error
        _check_file_size(len(content))
    # Concatenated files have a byte-order mark each.
    text = content.decode(json.detect_encoding(content), "replace").replace("\ufeff", "")
    if text.count("\0", 0, _BINARY_PROBE_BYTES) > _MAX_NUL_COUNT:
        return None
    # In a file with newlines, a lone carriage return is that of a progress bar.
    return text.replace("\r\n" if "\n" in text else "\r", "\n").encode()


def _list_files(path: Path) -> Iterator[Path]:
    if path != STANDARD_INPUT and not path.exists():
        raise InputError(f"{path}: no such file or directory")
    if not path.is_dir():
        yield path
        return
    if (path / HEADER_FILE_NAME).is_file():
        raise InputError(f"{path} is already a snapshot; run: cclh diagnose {path}")
    for directory, subdirectory_names, file_names in path.walk():
        subdirectory_names[:] = sorted(
            name
            for name in subdirectory_names
            if not name.startswith(".") and not (directory / name / HEADER_FILE_NAME).exists()
        )
        entries = (directory / name for name in sorted(file_names) if not name.startswith("."))
        yield from filter(Path.is_file, entries)


def _check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"the file has more than {MAX_FILE_BYTES // 2**20} MiB of data, which is the limit"
        )
