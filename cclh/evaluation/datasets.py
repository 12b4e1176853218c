"""Data sets of labeled cases, and their splits."""

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cclh.errors import InputError
from cclh.features.analysis.pipeline import Analysis, analyze_snapshot
from cclh.hypergraph.vertices import Vertices
from cclh.snapshot import labels, tables
from cclh.snapshot.masking import mask_snapshot
from cclh.snapshot.objects.files import COMPRESSED_FILE_NAME, PLAIN_FILE_NAME
from cclh.snapshot.serialization import read_snapshot
from cclh.snapshot.tables import Snapshot

ANY_CULPRIT = "*"  # a fault whose label gives only its cause
_OBJECT_FILES = (PLAIN_FILE_NAME, COMPRESSED_FILE_NAME)
_FINGERPRINT_LENGTH = 12  # hexadecimal digits; model files store fingerprints
# Guesses: the fraction of the period before the onset that becomes a healthy window (a margin is
# left because an onset may be late), and the position of that window's own onset.
_BASELINE_FRACTION = 0.85
_BASELINE_ONSET_FRACTION = 0.65


@dataclass(frozen=True)
class Case:
    """One label, and the directory of the data set that holds its snapshot."""

    dataset: Path
    label: labels.Label

    @property
    def directory(self) -> Path:
        return self.dataset / self.label.case

    @property
    def is_test(self) -> bool:
        return (self.label.split or "").lower() == "test"

    @property
    def fingerprint(self) -> str:
        """A hash of the snapshot's file contents, independent of the case's name."""
        digest = hashlib.sha256()
        for path in sorted(self.directory.glob("*")):
            digest.update(path.read_bytes() if path.is_file() else b"")
        return digest.hexdigest()[:_FINGERPRINT_LENGTH]

    def load_snapshot(self) -> Snapshot:
        """Return the snapshot, masked as in a diagnosis: a model file may store log templates."""
        return mask_snapshot(read_snapshot(self.directory))

    def load_analysis(self) -> Analysis:
        return analyze_snapshot(self.load_snapshot())

    def find_culprit(self, vertices: Vertices) -> int | None:
        """Return the index of the labeled culprit in `vertices`.

        Returns None for a healthy window, for `ANY_CULPRIT`, and for an unknown name if the
        snapshot has Kubernetes objects, which may hold a workload with no pods. Raises `InputError`
        for any other unknown name.
        """
        if self.label.culprit is None or self.label.culprit == ANY_CULPRIT:
            return None
        return self.find_vertex(self.label.culprit, vertices)

    def find_vertex(self, name: str, vertices: Vertices) -> int | None:
        """Like `find_culprit`, for any culprit `name` of the label."""
        object_paths = (self.directory / file_name for file_name in _OBJECT_FILES)
        if name not in vertices.index and not any(map(Path.exists, object_paths)):
            raise InputError(
                f"{self.directory}: the culprit in {labels.LABELS_FILE_NAME}, "
                f"{name!r}, is not an instance or workload of this snapshot"
            )
        return vertices.index.get(name)


def read_dataset(dataset: Path) -> list[Case]:
    """Return every case of the data set in the directory `dataset`."""
    return [Case(dataset, label) for label in labels.read_labels(dataset)]


def read_training_cases(directories: Sequence[Path]) -> list[Case]:
    """Return the cases outside the test split. Raises `InputError` if none has a culprit."""
    cases = [case for dataset in directories for case in read_dataset(dataset) if not case.is_test]
    if not any(case.label.culprit for case in cases):
        raise InputError("nothing to train on: no case outside the test split has a culprit")
    return cases


def read_test_cases(dataset: Path) -> list[Case]:
    """Return the test split, or every case if the data set has no test split."""
    cases = read_dataset(dataset)
    if not cases:
        raise InputError(f"{dataset}: {labels.LABELS_FILE_NAME} lists no case")
    return [case for case in cases if case.is_test] or cases


def split_held_out(cases: Sequence[Case]) -> tuple[list[Case], list[Case]]:
    """Split `cases` by the hash of their names: two thirds for tuning, and a held-out third."""
    ordered = sorted(cases, key=lambda case: hashlib.sha256(case.label.case.encode()).digest())
    held_out_count = len(ordered) // 3
    return ordered[held_out_count:], ordered[:held_out_count]


def extract_baseline_window(snapshot: Snapshot) -> Snapshot | None:
    """Return the period before the onset as a healthy window, or None if there is no such period.

    It substitutes for healthy cases in data sets that label none.
    """
    if snapshot.onset is None or snapshot.onset == snapshot.start:
        return None
    end = snapshot.start + (snapshot.onset - snapshot.start) * _BASELINE_FRACTION
    truncated = {
        name: snapshot.get_table(name).filter(snapshot.get_table(name)["time"] < end)
        for name, layout in tables.LAYOUTS.items()
        if "time" in layout.required
    }
    onset = snapshot.start + (end - snapshot.start) * _BASELINE_ONSET_FRACTION
    # Objects and the symptom describe the end of the window, which is faulty.
    fields = {"onset": onset, "end": end, "objects": (), "symptom": None, **truncated}
    return dataclasses.replace(snapshot, **fields)  # type: ignore[arg-type]
