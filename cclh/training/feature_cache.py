"""A directory of encoded examples, so that training again does not analyze the same cases again.

A key covers everything that determines its entry, including cclh's source code, so an entry is
never stale. The cache is optional: an entry that cannot be read or written is a miss.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import stat
import sys
import zlib
from collections import OrderedDict
from pathlib import Path

import msgspec

import cclh
from cclh.utils.files import write_file_atomically

# A guess: the least recently used entries are deleted above this size.
MAX_CACHE_BYTES = 2 * 2**30
_SUFFIX = ".examples"
_SOURCE_SUFFIXES = (".py", ".yaml", ".json", ".txt")
_LIBRARIES = ("drain3", "networkx", "numpy", "polars")


def get_default_directory() -> Path:
    """Return the cache's directory according to the XDG Base Directory Specification."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(base, "cclh", "features")


def compute_key(*parts: object) -> str:
    """Return the key of an entry that depends on the code and on the JSON-serializable `parts`."""
    return hashlib.sha256(msgspec.json.encode([_compute_code_digest(), parts])).hexdigest()


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _compute_code_digest() -> str:
    paths = sorted(Path(cclh.__file__).parent.rglob("*"))
    sources = [compute_file_digest(path) for path in paths if path.suffix in _SOURCE_SUFFIXES]
    versions = [sys.version, *map(importlib.metadata.version, _LIBRARIES)]
    return hashlib.sha256(msgspec.json.encode([sources, versions])).hexdigest()


def pack_entry(examples: list[bytes]) -> bytes:
    """Return the content of an entry. zlib's checksum detects a damaged one."""
    return zlib.compress(msgspec.msgpack.encode(examples), level=1)


def unpack_entry(content: bytes) -> list[bytes]:
    return msgspec.msgpack.decode(zlib.decompress(content), type=list[bytes])


def read_entry(directory: Path, key: str) -> list[bytes] | None:
    """Return the encoded examples of `key`, or None if the entry is missing or damaged."""
    try:
        return unpack_entry((directory / f"{key}{_SUFFIX}").read_bytes())
    except OSError, zlib.error, msgspec.DecodeError:
        return None


class FeatureCache:
    """Writes entries to `directory`, and keeps their total size within `MAX_CACHE_BYTES`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        statuses = {}
        for path in directory.glob(f"*{_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):  # another training deleted it
                statuses[path.stem] = path.stat()
        oldest_first = sorted(statuses, key=lambda key: statuses[key].st_mtime_ns)
        self._sizes = OrderedDict((key, statuses[key].st_size) for key in oldest_first)
        self._total_size = sum(self._sizes.values())

    def write_entry(self, key: str, content: bytes) -> None:
        """Store the result of `pack_entry`, and evict the least recently used entries."""
        with contextlib.suppress(OSError):
            with write_file_atomically(self._get_path(key)) as temporary_path:
                temporary_path.write_bytes(content)
            self._total_size += len(content) - self._sizes.pop(key, 0)
            self._sizes[key] = len(content)
            while self._total_size > MAX_CACHE_BYTES:
                evicted_key, size = self._sizes.popitem(last=False)
                self._total_size -= size
                self._get_path(evicted_key).unlink(missing_ok=True)

    def record_hit(self, key: str) -> None:
        with contextlib.suppress(OSError, KeyError):
            os.utime(self._get_path(key))
            self._sizes.move_to_end(key)

    def _get_path(self, key: str) -> Path:
        return self.directory / f"{key}{_SUFFIX}"


def open_cache(directory: Path | None) -> FeatureCache | None:
    """Return the cache in `directory`, or None unless only the current user can access it.

    Entries hold log templates, and write access to them controls the trained model.
    """
    if directory is None:
        return None
    try:
        directory.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        status = directory.stat()
    except OSError:
        return None
    is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
    return FeatureCache(directory) if is_private and os.access(directory, os.W_OK) else None
