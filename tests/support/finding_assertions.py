"""Runs the checks on objects, and selects the findings that have an impact."""

from tests.support.object_builders import check_objects


def list_faults(*objects, **rows):
    return [finding for finding in check_objects(*objects, **rows) if finding.impact]


def get_only_fault(*objects, **rows):
    (finding,) = list_faults(*objects, **rows)
    return finding
