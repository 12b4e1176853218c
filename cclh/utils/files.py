"""Atomic writes of files and directories."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception.

    The caller creates a file or a directory at the temporary path. A file replaces an existing
    file, and a directory an empty directory. Missing parent directories are created.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # A rename is atomic only within one file system, so the directory is a sibling of `path`.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as temporary_directory:
        temporary_path = Path(temporary_directory, "output")
        yield temporary_path
        temporary_path.replace(path)
