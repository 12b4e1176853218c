"""Size limits for stored snapshots, and the checks that raise `InputError` beyond them."""

from datetime import datetime, timedelta
from pathlib import Path

from cclh.api.enums import TableName
from cclh.errors import InputError

# Guesses, each several times what a large cluster needs.
MAX_WINDOW = timedelta(days=7)
MAX_INSTANCES = 20_000
MAX_ROWS = 20_000_000
MAX_BYTES = {".json": 2**20, ".csv": 512 * 2**20, ".parquet": 2048 * 2**20}
MAX_UNCOMPRESSED_BYTES = 4 * 2**30
MAX_OBJECTS = 500_000
MAX_OBJECTS_BYTES = 256 * 2**20  # of uncompressed JSON


def get_max_rows(table_name: str) -> int:
    return MAX_INSTANCES if table_name == TableName.INSTANCES else MAX_ROWS


def check_row_count(table_name: str, row_count: int) -> None:
    if row_count > get_max_rows(table_name):
        raise InputError(
            f"{table_name} has more than {get_max_rows(table_name):,} rows, which is the limit"
        )


def check_uncompressed_size(table_name: str, size: int) -> None:
    """Raise if `size`, the uncompressed bytes of `table_name`, exceeds the limit."""
    if size > MAX_UNCOMPRESSED_BYTES:
        raise InputError(
            f"{table_name} has more than {MAX_UNCOMPRESSED_BYTES / 2**30:g} GiB "
            "of uncompressed data, which is the limit"
        )


def check_object_count(object_count: int) -> None:
    if object_count > MAX_OBJECTS:
        raise InputError(f"there are more than {MAX_OBJECTS:,} objects, which is the limit")


def check_objects_size(size: int) -> None:
    """Raise if `size`, the uncompressed bytes of a snapshot's objects, exceeds the limit."""
    if size > MAX_OBJECTS_BYTES:
        raise InputError(
            f"the objects have more than {MAX_OBJECTS_BYTES // 2**20} MiB of uncompressed JSON, "
            "which is the limit"
        )


def check_window(start: datetime, end: datetime) -> None:
    if end - start > MAX_WINDOW:
        raise InputError(
            f"start and end are more than {MAX_WINDOW.days} days apart, which is the limit"
        )


def check_file_size(path: Path) -> int:
    """Return the size of `path` in bytes. Raises if it exceeds the limit for its suffix."""
    if not path.is_file():
        raise InputError(f"{path.name} is not a file")
    size, limit = path.stat().st_size, MAX_BYTES[path.suffix.lower()]
    if size > limit:
        raise InputError(f"{path.name} is larger than {limit // 2**20} MiB, which is the limit")
    return size
