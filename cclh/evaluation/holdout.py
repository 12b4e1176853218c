"""Assigns cases to the training or the held-out split, on which two models are compared.

Repetitions of one failure type on one culprit are similar, so they form a group with one split.
An assignment is stored and never changes. Otherwise a later comparison could use cases that the
current model was trained on.
"""

import hashlib
from collections.abc import Collection, Iterable, Sequence

import pydantic

from cclh.evaluation.datasets import Case
from cclh.snapshot.labels import Label

_HEALTHY_KEY, _UNTYPED_KEY = "(healthy)", "(untyped)"
# A guess. Of each failure type, the second group and every third after it are held out.
_HOLDOUT_PERIOD = 3


class HoldoutAssignments(pydantic.BaseModel):
    """The contents of `_holdout.json`.

    `arrivals` lists the culprits of each failure type in order of arrival. Each healthy window is
    a group by itself.
    """

    arrivals: dict[str, list[str]] = {}

    def add_labels(self, labels: Iterable[Label]) -> None:
        """Assign a split to each group in `labels` that has none yet."""
        # In hash order, so that different failure types hold out different pods.
        for type_key, member in sorted({_get_group(label) for label in labels}, key=_hash_group):
            if member not in (members := self.arrivals.setdefault(type_key, [])):
                members.append(member)

    def is_held_out(self, label: Label) -> bool:
        """Return whether `label` is held out. It must have been added before."""
        type_key, member = _get_group(label)
        return self.arrivals[type_key].index(member) % _HOLDOUT_PERIOD == 1


def exclude_trained_groups(cases: Sequence[Case], fingerprints: Collection[str]) -> list[Case]:
    """Return `cases` without each group that has a case in `fingerprints`.

    A model may have been trained on a held-out case offline, or under another label.
    """
    trained_groups = {_get_group(case.label) for case in cases if case.fingerprint in fingerprints}
    return [case for case in cases if _get_group(case.label) not in trained_groups]


def _get_group(label: Label) -> tuple[str, str]:
    if label.culprit is None:
        return _HEALTHY_KEY, label.case
    return label.fault or _UNTYPED_KEY, label.culprit


def _hash_group(group: tuple[str, str]) -> bytes:
    return hashlib.sha256("/".join(group).encode()).digest()
