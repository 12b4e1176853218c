"""Helpers for the data sets that recordings and failed tests add cases to."""

from pathlib import Path

from cclh.snapshot import labels


def read_existing_labels(directory: Path) -> list[labels.Label]:
    """Return the labels of the data set in `directory`, or none if it has no labels file yet."""
    return labels.read_labels(directory) if labels.find_labels_file(directory) else []
