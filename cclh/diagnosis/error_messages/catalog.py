"""The catalog of well-known error messages: `catalog.yaml`, and a user's additions to it.

Patterns run in polars, whose regex engine takes linear time on any pattern.
"""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated, NamedTuple

import polars as pl
import pydantic

from cclh.api.causes import CauseReason
from cclh.diagnosis.error_messages.pattern_set import PatternSet
from cclh.errors import InputError, format_validation_error
from cclh.snapshot.objects.addresses import MAX_PORT
from cclh.utils.schema import SettingsModel
from cclh.utils.yaml_reader import read_yaml_documents

# Guesses: several times the size of the built-in catalog.
MAX_FILE_BYTES = 128 * 1024
_MAX_FILE_ITEMS = 5000


class ConnectionFailure(StrEnum):
    """A failure to connect. Its cause is not in the message, so the objects decide it."""

    REFUSED = "ConnectionRefused"
    TIMED_OUT = "ConnectionTimedOut"
    HOST_NOT_FOUND = "HostNotFound"


type ErrorReason = CauseReason | ConnectionFailure

_REASONS: dict[str, ErrorReason] = {
    reason.value: reason
    for reason in (
        CauseReason.AUTHENTICATION_FAILED,
        CauseReason.PERMISSION_DENIED,
        CauseReason.CERTIFICATE_INVALID,
        CauseReason.RATE_LIMITED,
        CauseReason.CONNECTION_LIMIT_REACHED,
        CauseReason.DEPENDENCY_READ_ONLY,
        CauseReason.DEPENDENCY_OUT_OF_MEMORY,
        CauseReason.DEPENDENCY_TIMEOUT,
        CauseReason.DNS_FAILURE,
        CauseReason.PORT_CONFLICT,
        CauseReason.VOLUME_PERMISSION_DENIED,
        CauseReason.VOLUME_FULL,
        *ConnectionFailure,
    )
}
_Text = Annotated[str, pydantic.Field(min_length=1)]
_Pattern = Annotated[str, pydantic.StringConstraints(strip_whitespace=False)]


class Technology(SettingsModel):
    """Identifies the servers of one kind, for errors that name no host."""

    name: _Text
    ports: tuple[Annotated[int, pydantic.Field(ge=1, le=MAX_PORT)], ...] = ()
    keywords: tuple[_Text, ...] = ()  # substrings of its images, URL schemes and host names

    @property
    def has_servers(self) -> bool:
        """Whether a server can be found. If not, the workload that logs the error is reported."""
        return bool(self.ports or self.keywords)


class CatalogEntry(SettingsModel):
    """The wordings of one error."""

    reason: Annotated[
        CauseReason | ConnectionFailure,
        pydantic.WithJsonSchema({"type": "string", "enum": list(_REASONS)}),
    ]
    technology: _Text | None = None
    patterns: tuple[_Pattern, ...] = pydantic.Field(min_length=1)
    next_step: _Text | None = None
    # For a state that is logged once: the literal text of the line that ends it.
    cleared_by: _Text | None = None

    @pydantic.field_validator("reason", mode="before")
    @classmethod
    def _parse_reason(cls, value: object) -> ErrorReason:
        if not isinstance(value, str) or value not in _REASONS:
            raise ValueError(f"must be one of {', '.join(_REASONS)}")
        return _REASONS[value]


class CatalogMatch(NamedTuple):
    entry: CatalogEntry
    fragment: str  # the text that one of its patterns matched


class CatalogContent(SettingsModel):
    """Entries of the error catalog, and the technologies that they name."""

    errors: tuple[CatalogEntry, ...] = ()
    technologies: tuple[Technology, ...] = ()


class ErrorCatalog:
    """Matches text against `entries`. The first matching entry wins."""

    def __init__(self, entries: Sequence[CatalogEntry], technologies: Iterable[Technology]) -> None:
        self.entries = tuple(entries)
        self.technologies = {technology.name: technology for technology in technologies}
        self._entries_by_pattern = [entry for entry in entries for _ in entry.patterns]
        self._patterns = PatternSet([pattern for entry in entries for pattern in entry.patterns])

    def get_technology(self, entry: CatalogEntry) -> Technology | None:
        return self.technologies.get(entry.technology or "")

    def find_candidates(self, texts: pl.Series) -> pl.Series:
        """Return a mask of `texts` that includes all that match an entry, and few others."""
        return self._patterns.find_candidates(texts)

    def match_texts(self, texts: Sequence[str]) -> list[CatalogMatch | None]:
        """Return the first entry that each of `texts` matches, or None."""
        matches: list[CatalogMatch | None] = [None] * len(texts)
        for row, (index, fragment) in self._patterns.match_texts(texts).items():
            matches[row] = CatalogMatch(self._entries_by_pattern[index], fragment)
        return matches


def load_catalog(path: Path | None = None) -> ErrorCatalog:
    """Return the built-in catalog, with the entries of the file at `path` before its own.

    Raises `InputError` that names the invalid field of the file.
    """
    if path is None:
        return _load_builtin_catalog()
    return extend_catalog(_read_catalog_file(path), str(path))


def extend_catalog(content: CatalogContent, source: str) -> ErrorCatalog:
    """Return the built-in catalog with `content` added. Error messages start with `source`."""
    builtin = _load_builtin_catalog()
    technologies = [*builtin.technologies.values(), *content.technologies]
    names = dict.fromkeys(technology.name for technology in technologies)
    for index, entry in enumerate(content.errors):
        if entry.technology and entry.technology not in names:
            raise InputError(
                f"{source}: errors.{index}.technology: {entry.technology!r} is not one of "
                f"{', '.join(names)}; add it to technologies"
            )
        for pattern_index, pattern in enumerate(entry.patterns):
            _validate_pattern(pattern, f"{source}: errors.{index}.patterns.{pattern_index}")
    return ErrorCatalog([*content.errors, *builtin.entries], technologies)


@cache
def _load_builtin_catalog() -> ErrorCatalog:
    with resources.as_file(resources.files(__package__) / "catalog.yaml") as path:
        content = _read_catalog_file(path)
    return ErrorCatalog(content.errors, content.technologies)


def _read_catalog_file(path: Path) -> CatalogContent:
    documents = read_yaml_documents(path, MAX_FILE_BYTES, _MAX_FILE_ITEMS)
    if len(documents) != 1:
        raise InputError(f"{path}: expected one YAML document, found {len(documents)}")
    try:
        return CatalogContent.model_validate(documents[0][0])
    except pydantic.ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}") from error


def _validate_pattern(pattern: str, location: str) -> None:
    try:
        matches_empty_text = pl.Series([""]).str.contains(pattern).item()
    except pl.exceptions.ComputeError as error:
        problem = str(error).partition("\n\n")[0].splitlines()[-1].removeprefix("error: ")
        raise InputError(f"{location}: invalid regular expression: {problem}") from error
    if matches_empty_text:
        raise InputError(f"{location}: matches the empty string, and so every line")
