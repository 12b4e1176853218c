"""Restricts a query to a set of namespaces of any size."""

from collections.abc import Collection

from cclh.api.meta import MAX_NAMESPACES
from cclh.collectors.core import query_escaping

# A guess. A query repeats its matchers up to 12 times, and proxies commonly reject URLs over 8 kB.
_MAX_PATTERN_LENGTH = 400


def is_matched_by_wildcard(namespaces: Collection[str]) -> bool:
    """Return whether `namespaces` are too many to list in a query."""
    return (
        len(namespaces) > MAX_NAMESPACES
        and len(query_escaping.build_alternation(namespaces)) > _MAX_PATTERN_LENGTH
    )


def build_namespace_pattern(namespaces: Collection[str]) -> str:
    """Return a regular expression for `namespaces`. If they are many, it matches any name.

    The caller must then drop the series of other namespaces.
    """
    is_wildcard = is_matched_by_wildcard(namespaces)
    return ".+" if is_wildcard else query_escaping.build_alternation(namespaces)


def build_namespace_matcher(label: str, namespaces: Collection[str]) -> str:
    """Return a matcher of `label` for `build_namespace_pattern(namespaces)`."""
    if len(namespaces) == 1:
        return query_escaping.build_label_matcher(label, namespaces)
    return f"{label}=~{query_escaping.quote_string(build_namespace_pattern(namespaces))}"
