"""Reads a snapshot from a zip archive that holds it in the directory `snapshot/`."""

import io
import tempfile
import zipfile
import zlib
from pathlib import Path

from cclh.errors import InputError
from cclh.snapshot import limits, tables
from cclh.snapshot.objects.files import COMPRESSED_FILE_NAME
from cclh.snapshot.serialization import HEADER_FILE_NAME, read_snapshot

SNAPSHOT_DIRECTORY = "snapshot"
_MEMBER_NAMES = [
    f"{SNAPSHOT_DIRECTORY}/{HEADER_FILE_NAME}",
    f"{SNAPSHOT_DIRECTORY}/{COMPRESSED_FILE_NAME}",
    *(f"{SNAPSHOT_DIRECTORY}/{name}.parquet" for name in tables.LAYOUTS),
]


def read_snapshot_archive(archive_bytes: bytes) -> tables.Snapshot:
    """Return the snapshot in the zip file `archive_bytes`. Other members are not extracted."""
    max_bytes = limits.MAX_BYTES[".parquet"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        try:
            with zipfile.ZipFile(io.BytesIO(archive_bytes)) as archive:
                members = [
                    member for member in archive.infolist() if member.filename in _MEMBER_NAMES
                ]
                if sum(member.file_size for member in members) > max_bytes:
                    raise InputError(
                        "the snapshot's archive is too large to unpack; the limit is "
                        f"{max_bytes // 2**20} MiB"
                    )
                archive.extractall(temporary_directory, members)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise InputError(f"the snapshot's archive is damaged: {error}") from error
        return read_snapshot(Path(temporary_directory, SNAPSHOT_DIRECTORY))
