"""Finds the Service that a wrong name was meant to be, without comparing every pair of names."""

import re
from collections import defaultdict
from collections.abc import Iterable

from cclh.snapshot.objects.services import Service

_MIN_NAME_LENGTH = 4  # a guess: shorter names are one edit away from unrelated ones
_MAX_NAME_LENGTH = 63  # derived: the length of a DNS label
_SEPARATORS = re.compile(r"[^a-z0-9]")


class SimilarServices:
    def __init__(self, services: Iterable[Service]) -> None:
        self._by_name: dict[tuple[str, str], Service] = {}
        self._by_deletion: dict[tuple[str, str], list[Service]] = defaultdict(list)
        self._by_unprefixed_name: dict[tuple[str, str], list[Service]] = defaultdict(list)
        for service in services:
            name = _fold_name(service.name)
            self._by_name[service.namespace, name] = service
            # Helm prefixes names with that of the release, and settings omit it.
            unprefixed_name = _fold_name(service.name.partition("-")[2])
            if len(unprefixed_name) >= _MIN_NAME_LENGTH:
                self._by_unprefixed_name[service.namespace, unprefixed_name].append(service)
            for variant in _list_deletions(name):
                self._by_deletion[service.namespace, variant].append(service)

    def find_by_key(self, namespace: str, key_prefix: str) -> Service | None:
        """Return the Service that a setting is named after: `cart` for `CART_SERVICE_ADDR`."""
        name = _fold_name(key_prefix)
        variants = (name, name.removesuffix("service"), f"{name}service")
        prefixed = self._by_unprefixed_name.get((namespace, name), ())
        return self._find_first(namespace, variants) or (
            prefixed[0] if len(prefixed) == 1 else None
        )

    def find_by_name(self, namespace: str, wrong_name: str) -> Service | None:
        """Return the Service that differs from `wrong_name` by one edit, or by added words."""
        name = _fold_name(wrong_name)[:_MAX_NAME_LENGTH]
        if service := self._by_name.get((namespace, name)):
            return service
        matches = {
            service
            for variant in _list_deletions(name)
            for service in self._by_deletion.get((namespace, variant), ())
        }
        if matches:
            return matches.pop() if len(matches) == 1 else None
        words = _SEPARATORS.split(wrong_name[:_MAX_NAME_LENGTH])
        # Longest first: without the last words, or without the first.
        shortened = (
            "".join(part)
            for count in range(1, len(words))
            for part in (words[:-count], words[count:])
        )
        return self._find_first(namespace, shortened)

    def _find_first(self, namespace: str, names: Iterable[str]) -> Service | None:
        return next(filter(None, (self._by_name.get((namespace, name)) for name in names)), None)


def _fold_name(name: str) -> str:
    return _SEPARATORS.sub("", name.lower())


def _list_deletions(name: str) -> set[str]:
    """Return `name` and its variants with one character removed. Names one edit apart share one."""
    variants = {name, *(name[:index] + name[index + 1 :] for index in range(len(name)))}
    return {variant for variant in variants if len(variant) >= _MIN_NAME_LENGTH}
