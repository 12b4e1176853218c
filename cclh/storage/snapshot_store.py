"""Stores snapshots in a directory or an S3 bucket, beyond the backends' own retention.

A snapshot is a single object, `KEY.zip`, so it is written atomically. Its optional label is
`KEY.labels.csv`, which remains after the incident is deleted.
"""

import contextlib
import dataclasses
import io
import math
import re
import secrets
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import certifi
import obstore.exceptions
import obstore.store

from cclh import errors
from cclh.api import meta
from cclh.api.meta import NamespacedName
from cclh.api.reasons import ConditionReason
from cclh.snapshot import archive, labels, serialization, tables
from cclh.storage import metrics
from cclh.storage.settings import BucketSettings, RetentionSettings
from cclh.utils.secret_files import read_secret

if TYPE_CHECKING:
    from obstore.store import S3Credential


_SNAPSHOT_SUFFIX, _LABEL_SUFFIX = ".zip", f".{labels.LABELS_FILE_NAME}"
# Retention deletes only objects that match, since the bucket or volume may be shared.
_SNAPSHOT_PATH_PATTERN = re.compile(r"[a-z0-9-]+/[a-z0-9.-]+-\d{8}T\d{6}Z-[0-9a-f]{8}\.zip")

# A guess. The fraction of retention.megabytes reserved for unlabeled snapshots, so that labeled
# cases cannot leave new incidents without a report.
_UNLABELED_FRACTION = 0.2
_REQUEST_TIMEOUT = timedelta(seconds=30)  # A guess.
# obstore writes to NAME#NUMBER, and then renames it.
_TEMPORARY_FILE_PATTERN = re.compile(r".+\.[a-z]+#\d+")


class StorageError(errors.BackendError):
    """The storage backend failed; a retry may succeed."""

    reason = ConditionReason.STORAGE_UNAVAILABLE


class ObjectNotFoundError(errors.InputError):
    """The requested object, or its bucket, does not exist."""

    reason = ConditionReason.SNAPSHOT_GONE


class SnapshotStore:
    """Snapshots, labels and other objects at `location`, a directory or a bucket.

    `fence` is called before each write or deletion, and may raise to prevent it.
    """

    def __init__(
        self,
        location: Path | BucketSettings,
        retention: RetentionSettings,
        fence: Callable[[], None] = lambda: None,
    ) -> None:
        self._location, self._retention, self._fence = location, retention, fence
        # The size at the last listing plus later writes; infinite until the first listing.
        self._total_bytes = math.inf
        # Prevents retention from deleting a snapshot while it is being labeled.
        self._lock = threading.Lock()
        with _translate_errors():
            self._object_store = (
                _open_directory(location) if isinstance(location, Path) else _open_bucket(location)
            )

    def save_snapshot(self, incident: NamespacedName, snapshot: tables.Snapshot) -> str:
        """Store `snapshot` under a new unique key for `incident`, and return the key."""
        suffix = f"{snapshot.end:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"
        key = f"{incident.namespace}/{incident.name[:100]}-{suffix}"
        zip_content = _pack_snapshot(snapshot)
        self._total_bytes += len(zip_content)
        if self._total_bytes > self._retention.megabytes * 2**20:
            # Prune before writing, in case the volume is full.
            self.apply_retention(meta.get_current_time(), incoming_bytes=len(zip_content))
        metrics.STORED_BYTES.set(self._total_bytes)
        self.write_object(key + _SNAPSHOT_SUFFIX, zip_content)
        return key

    def save_case(self, snapshot: tables.Snapshot, label: labels.Label) -> None:
        """Store `snapshot` and `label` permanently, overwriting the key `label.case`."""
        self.write_object(label.case + _SNAPSHOT_SUFFIX, zip_content := _pack_snapshot(snapshot))
        self._total_bytes += len(zip_content)
        self._write_label(label)

    def list_cases(self, key_prefix: str) -> list[labels.Label]:
        """Return the labels directly under `key_prefix`, sorted by path. Each `case` is a key."""
        case_labels = []
        for path in self.list_paths(key_prefix):
            if path.endswith(_LABEL_SUFFIX):
                with _translate_errors(), tempfile.TemporaryDirectory() as temporary_directory:
                    Path(temporary_directory, archive.SNAPSHOT_DIRECTORY).mkdir()
                    Path(temporary_directory, labels.LABELS_FILE_NAME).write_bytes(
                        self._read_bytes(path)
                    )
                    (label,) = labels.read_labels(Path(temporary_directory))
                case_labels.append(
                    dataclasses.replace(label, case=path.removesuffix(_LABEL_SUFFIX))
                )
        return case_labels

    def load_snapshot(self, key: str) -> tables.Snapshot:
        with _translate_errors():
            return archive.read_snapshot_archive(self._read_bytes(key + _SNAPSHOT_SUFFIX))

    def export_snapshot(self, key: str) -> bytes:
        """Return the snapshot `key` as a zip. If labeled, it unpacks to a data set of one case."""
        with _translate_errors():
            zip_content = io.BytesIO(self._read_bytes(key + _SNAPSHOT_SUFFIX))
            with (
                contextlib.suppress(FileNotFoundError),
                zipfile.ZipFile(zip_content, "a") as zip_file,
            ):
                zip_file.writestr(labels.LABELS_FILE_NAME, self._read_bytes(key + _LABEL_SUFFIX))
        return zip_content.getvalue()

    def label_snapshot(self, key: str, culprit: str, fault: str | None) -> None:
        """Label the existing snapshot `key`, which exempts it from retention."""
        with self._lock, _translate_errors():
            self._object_store.head(key + _SNAPSHOT_SUFFIX)
            self._write_label(labels.Label(key, culprit, fault))

    def delete_label(self, key: str) -> None:
        self.delete_object(key + _LABEL_SUFFIX)

    def delete_snapshot(self, key: str) -> None:
        self.delete_object(key + _SNAPSHOT_SUFFIX)

    def write_object(self, path: str, content: bytes) -> None:
        """Write `content` to `path` atomically."""
        self._fence()
        with _translate_errors():
            self._object_store.put(path, content, use_multipart=False)

    def read_object(self, path: str) -> bytes:
        with _translate_errors():
            return self._read_bytes(path)

    def delete_object(self, path: str) -> None:
        """Delete the object at `path`, if it exists."""
        self._fence()
        with _translate_errors(), contextlib.suppress(FileNotFoundError):
            self._object_store.delete(path)

    def list_paths(self, key_prefix: str) -> list[str]:
        """Return the sorted paths of the objects directly under `key_prefix`."""
        with _translate_errors():
            listing = self._object_store.list_with_delimiter(key_prefix)["objects"]
        return sorted(item["path"] for item in listing)

    def list_prefixes(self, key_prefix: str) -> list[str]:
        """Return the last path component of each prefix directly under `key_prefix`."""
        with _translate_errors():
            listing = self._object_store.list_with_delimiter(key_prefix)["common_prefixes"]
        return [path.rpartition("/")[2] for path in listing]

    def apply_retention(self, now: datetime, incoming_bytes: int = 0) -> None:
        """Delete unlabeled snapshots, oldest first, until the age and size limits are met.

        `incoming_bytes` is the size of a snapshot that is about to be written.
        """
        cutoff_time = now - timedelta(days=self._retention.days)
        with self._lock, _translate_errors():
            listing = {item["path"]: item for item in self._object_store.list().collect()}
            labeled_paths = {
                path[: -len(_LABEL_SUFFIX)] + _SNAPSHOT_SUFFIX
                for path in listing
                if path.endswith(_LABEL_SUFFIX)
            }
            unlabeled_objects = [
                listing[path]
                for path in listing.keys() - labeled_paths
                if _SNAPSHOT_PATH_PATTERN.fullmatch(path)
            ]
            unlabeled_bytes = incoming_bytes + sum(item["size"] for item in unlabeled_objects)
            labeled_bytes = sum(listing[path]["size"] for path in labeled_paths & listing.keys())
            max_bytes = self._retention.megabytes * 2**20
            max_unlabeled_bytes = max(max_bytes - labeled_bytes, max_bytes * _UNLABELED_FRACTION)
            for item in sorted(unlabeled_objects, key=lambda item: item["last_modified"]):
                if item["last_modified"] >= cutoff_time and unlabeled_bytes <= max_unlabeled_bytes:
                    break
                self.delete_object(item["path"])
                unlabeled_bytes -= item["size"]
            self._total_bytes = unlabeled_bytes + labeled_bytes
        metrics.STORED_BYTES.set(self._total_bytes)

    def delete_temporary_files(self) -> None:
        """Delete the partial files that a crash left in a directory. Call it before any write."""
        if isinstance(self._location, Path):
            with _translate_errors():
                for path in self._location.rglob("*#*"):
                    if _TEMPORARY_FILE_PATTERN.fullmatch(path.name):
                        path.unlink()

    def _write_label(self, label: labels.Label) -> None:
        with _translate_errors(), tempfile.TemporaryDirectory() as temporary_directory:
            labels.write_labels(
                [dataclasses.replace(label, case=archive.SNAPSHOT_DIRECTORY)],
                Path(temporary_directory),
            )
            self.write_object(
                label.case + _LABEL_SUFFIX,
                Path(temporary_directory, labels.LABELS_FILE_NAME).read_bytes(),
            )

    def _read_bytes(self, path: str) -> bytes:
        return self._object_store.get(path).bytes().to_bytes()


def _pack_snapshot(snapshot: tables.Snapshot) -> bytes:
    zip_content = io.BytesIO()
    with _translate_errors(), tempfile.TemporaryDirectory() as temporary_directory:
        serialization.write_snapshot(
            snapshot, Path(temporary_directory, archive.SNAPSHOT_DIRECTORY)
        )
        with zipfile.ZipFile(zip_content, "w") as zip_file:
            for path in sorted(Path(temporary_directory, archive.SNAPSHOT_DIRECTORY).iterdir()):
                zip_file.write(path, path.relative_to(temporary_directory))
    return zip_content.getvalue()


def _open_directory(path: Path) -> obstore.store.LocalStore:
    return obstore.store.LocalStore(path, mkdir=True)


def _open_bucket(location: BucketSettings) -> obstore.store.S3Store:
    def read_credentials() -> S3Credential:
        return {
            "access_key_id": read_secret(location.secret_dir, "accessKeyId"),
            "secret_access_key": read_secret(location.secret_dir, "secretAccessKey"),
            # Expire immediately, so that a rotated Secret is read.
            "expires_at": meta.get_current_time(),
        }

    # Pass CA certificates explicitly: the client fails to start in an image that has none.
    ca_paths = [Path(certifi.where()), *location.secret_dir.glob("ca.crt")]
    return obstore.store.S3Store(
        location.bucket,
        prefix=location.prefix or None,
        region=location.region,
        endpoint=location.endpoint or f"https://s3.{location.region}.amazonaws.com",
        credential_provider=read_credentials,
        client_options={
            "allow_http": True,
            "root_certificate": b"\n".join(path.read_bytes() for path in ca_paths),
            "timeout": _REQUEST_TIMEOUT,
        },
        # Guesses. A diagnosis is published only after its snapshot is stored, so fail quickly.
        retry_config={
            "max_retries": 3,
            "retry_timeout": timedelta(seconds=10),
            "backoff": {
                "init_backoff": timedelta(milliseconds=100),
                "max_backoff": timedelta(seconds=2),
                "base": 2,
            },
        },
    )


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert storage exceptions to ObjectNotFoundError or StorageError."""
    try:
        yield
    except FileNotFoundError as error:
        raise ObjectNotFoundError(
            "the snapshot, or the bucket that held it, no longer exists"
        ) from error
    except (obstore.exceptions.BaseError, OSError, zipfile.BadZipFile) as error:
        metrics.STORAGE_ERRORS.inc()
        cause = str(error).partition("\n")[0]  # obstore appends a dump of its own structures
        raise StorageError(f"snapshot storage failed: {cause}") from error
