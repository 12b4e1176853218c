"""Stores an RCAModel's artifacts under the keys `NAMESPACE/models/NAME/UID.ARTIFACT`."""

import re
from collections.abc import Iterator

from cclh import errors
from cclh.api import meta
from cclh.api.reasons import ConditionReason
from cclh.operator.models import job_protocol
from cclh.storage import snapshot_store

FINAL_MODEL = "model"  # written after a Job has loaded and scored the model
UPLOADED_MODEL = "upload"

_RUN_ARTIFACTS = (
    job_protocol.PLAN,
    job_protocol.INITIAL_MODEL,
    job_protocol.CURRENT_MODEL,
    job_protocol.PROGRESS,
    job_protocol.NEW_MODEL,
    job_protocol.RESULT,
)
_ARTIFACT_FILE_PATTERN = re.compile(r"[0-9a-f-]{36}\.[a-z]+")


def list_artifact_owners(storage: snapshot_store.SnapshotStore) -> Iterator[meta.NamespacedName]:
    """Yield the keys of the RCAModels that have artifacts in `storage`, including deleted ones."""
    for namespace in storage.list_prefixes(""):
        for name in storage.list_prefixes(f"{namespace}/models"):
            if _list_artifact_paths(storage, key := meta.NamespacedName(namespace, name)):
                yield key


class ModelArtifactStore:
    """One RCAModel's artifacts. Keys contain `uid`, so a recreated RCAModel inherits none."""

    def __init__(
        self, storage: snapshot_store.SnapshotStore, key: meta.NamespacedName, uid: str
    ) -> None:
        self._storage, self._key = storage, key
        self._path_prefix = f"{_get_key_prefix(key)}/{uid}."

    def has_file(self, name: str) -> bool:
        return self._path_prefix + name in _list_artifact_paths(self._storage, self._key)

    def read_file(self, name: str) -> bytes | None:
        """Return the content of the artifact `name`, or None if it does not exist."""
        try:
            return self._storage.read_object(self._path_prefix + name)
        except snapshot_store.ObjectNotFoundError:
            return None

    def read_required_file(self, name: str) -> bytes:
        """Return the content of the artifact `name`. Raise InputError if it does not exist."""
        if (content := self.read_file(name)) is None:
            message = f"the model file {self._path_prefix}{name} is no longer stored"
            raise errors.InputError(message, reason=ConditionReason.MODEL_GONE)
        return content

    def write_file(self, name: str, content: bytes) -> None:
        self._storage.write_object(self._path_prefix + name, content)

    def delete_run_files(self) -> None:
        """Delete the last run's artifacts. The checkpoint remains, for a run on the same cases."""
        for name in _RUN_ARTIFACTS:
            self._storage.delete_object(self._path_prefix + name)

    def delete_files_except(self, *names: str) -> None:
        """Delete all artifacts but `names`, including those of earlier RCAModels with this key."""
        for path in _list_artifact_paths(self._storage, self._key):
            if path.removeprefix(self._path_prefix) not in names:
                self._storage.delete_object(path)


def _get_key_prefix(key: meta.NamespacedName) -> str:
    return f"{key.namespace}/models/{key.name}"


def _list_artifact_paths(
    storage: snapshot_store.SnapshotStore, key: meta.NamespacedName
) -> list[str]:
    # The bucket or volume may be shared, so files with other names are ignored.
    paths = storage.list_paths(_get_key_prefix(key))
    return [path for path in paths if _ARTIFACT_FILE_PATTERN.fullmatch(path.rpartition("/")[2])]
