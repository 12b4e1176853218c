"""Masks every text column of a snapshot."""

import dataclasses
import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from cclh.api.causes import MAX_ENTITY_LENGTH, IncidentSymptom
from cclh.api.enums import TableName
from cclh.snapshot import tables
from cclh.snapshot.objects.trimming import ObjectTrimmer, remove_secrets
from cclh.snapshot.objects.workload_names import is_kubernetes_name
from cclh.utils import arrays
from cclh.utils.background_tasks import Task
from cclh.utils.masking import engine, multipart, pem

_FREE_TEXT = {(TableName.LOGS, "line"), (TableName.EVENTS, "message")}
_ENUMERATIONS = {
    (TableName.INSTANCES, "kind"),
    (TableName.METRICS, "family"),
    (TableName.HISTORY, "family"),
}  # checked by `tables.conform_table`
# Feature extraction reuses the cached `factorize_column` of these tables.
_FACTORIZED_TABLES = (TableName.SPANS, TableName.LOGS)
_ID_COLUMNS = ("trace_id", "span_id", "parent_id")
_ID_LENGTHS = (16, 32)  # W3C span and trace ids
# Span attributes that are not keys: values that differ only in a secret may become equal.
_DESCRIPTIONS = ("operation", "status")
# Short words and numbers with no assignment, address, card number or UUID hold no secret.
_PLAIN_NAME = re.compile(
    r"(?!xox|.*[0-9]{4}[.-][0-9]{4}|.*-[0-9a-f]{12})(?:[A-Z]{3,7} )?"
    r"(?:[A-Za-z][a-z]{2,14}+(?![a-z])|[A-Z]?[a-z0-9]{1,13}+(?![A-Za-z0-9])|[_./{}()%*-])*+"
)
_MAX_PYTHON_NAMES = 2000  # a guess: below it `_PLAIN_NAME` is quicker than building polars' DFA
_MAX_SMALL_ROWS = 256  # a guess: below it a Python set is quicker than `unique`


def mask_snapshot(snapshot: tables.Snapshot) -> tables.Snapshot:
    """Return a copy of `snapshot` with the secrets in its text masked."""
    text_tasks = {
        name: Task(partial(_mask_free_text, table, column))
        for name, column in _FREE_TEXT
        if (table := snapshot.get_table(name)).height
    }
    masked = _mask_names(snapshot)
    for name, task in text_tasks.items():
        # An unchanged table keeps its identity, and so its cached `factorize_column`.
        if (texts := task.get_result()) is not None:
            masked[name] = masked.get(name, snapshot.get_table(name)).with_columns(texts)
    sources = tuple(
        source.model_copy(update={"message": engine.mask_text(source.message)})
        if source.message
        else source
        for source in snapshot.sources
    )
    result = dataclasses.replace(snapshot, **masked, sources=sources)  # type: ignore[arg-type]
    if TableName.METRICS not in masked and snapshot.metrics.height:
        vars(result)["metric_series"] = snapshot.metric_series  # keeps the cached property
    return result


def attach_symptom(snapshot: tables.Snapshot, symptom: IncidentSymptom | None) -> tables.Snapshot:
    """Return a copy of `snapshot` with `symptom`, masked. None keeps the snapshot's symptom."""
    if symptom is None:
        return snapshot
    if not is_kubernetes_name(symptom.entity):
        entity = engine.mask_text(symptom.entity)[:MAX_ENTITY_LENGTH]
        symptom = symptom.model_copy(update={"entity": entity})
    return dataclasses.replace(snapshot, symptom=symptom)


def mask_object_messages(snapshot: tables.Snapshot, trimmer: ObjectTrimmer) -> tables.Snapshot:
    """Mask the messages in the objects of `snapshot`, which `trimmer` has trimmed.

    The secrets that `trimmer` removed are also removed from logs and events, which may repeat them.
    """
    if not snapshot.objects or not (secrets := trimmer.mask_messages(snapshot.objects)):
        return snapshot
    masked = {
        name: table.with_columns(remove_secrets(table[column], secrets))
        for name, column in _FREE_TEXT
        if (table := snapshot.get_table(name)).height
    }
    return dataclasses.replace(snapshot, **masked)  # type: ignore[arg-type]


def _mask_free_text(table: pl.DataFrame, column: str) -> pl.Series | None:
    """Return `column` of `table` with its secrets masked, or None if it has none."""
    without_forms = multipart.mask_form_rows(table) if column == "line" else table
    texts = without_forms[column]
    masked = engine.mask_series(texts)
    if masked is texts:
        return None if without_forms is table else texts
    # A key's BEGIN line is always masked, so unchanged logs need no search for key bodies.
    if column == "line":
        without_keys = pem.mask_key_lines(without_forms)
        if without_keys is not without_forms:
            return engine.mask_series(without_keys[column])
    return masked


def _mask_names(snapshot: tables.Snapshot) -> dict[str, pl.DataFrame]:
    """Return the tables in which a name changes. Each distinct name is masked only once."""
    columns = {(table, column): names for table, column, names in _list_names(snapshot)}
    all_names = set().union(*columns.values())
    candidates = list(all_names)
    if len(candidates) <= _MAX_PYTHON_NAMES:
        candidates = [name for name in candidates if not _PLAIN_NAME.fullmatch(name)]
    if not candidates:
        return {}
    distinct = pl.Series(candidates, dtype=pl.String)
    masked = engine.mask_series(distinct)
    if masked is distinct:
        return {}
    changes = {old: new for old, new in zip(distinct, masked, strict=True) if old != new}
    key_changes = _number_duplicates(
        {old: new for old, new in changes.items() if not is_kubernetes_name(old)},
        all_names,
    )
    changed: dict[str, pl.DataFrame] = {}
    for (name, column), names in columns.items():
        mapping = changes if column in _DESCRIPTIONS else key_changes
        if not names.isdisjoint(mapping):
            table = changed.get(name, snapshot.get_table(name))
            changed[name] = table.with_columns(table[column].replace(mapping))
    return changed


def _list_names(snapshot: tables.Snapshot) -> Iterator[tuple[str, str, set[str]]]:
    for name in tables.LAYOUTS:
        table = snapshot.get_table(name)
        if not table.height:
            continue
        if name == TableName.METRICS:
            table = snapshot.metric_series.keys
        for values in table.get_columns():
            column = name, values.name
            if values.dtype != pl.String or column in _FREE_TEXT or column in _ENUMERATIONS:
                continue
            if values.null_count() == len(values):
                continue
            if name in _FACTORIZED_TABLES and values.name not in _ID_COLUMNS:
                yield *column, set(arrays.factorize_column(table, values.name)[1])
                continue
            if values.name in _ID_COLUMNS:
                values = _select_unusual_ids(values)
            distinct = values if len(values) <= _MAX_SMALL_ROWS else values.unique()
            yield *column, set(distinct.to_list()) - {None}


def _select_unusual_ids(ids: pl.Series) -> pl.Series:
    """Ids are random by design, so only one with punctuation is searched for secrets."""
    lengths = ids.str.len_bytes()
    if lengths.min() == lengths.max() and lengths.max() in _ID_LENGTHS:
        return ids.clear()
    return ids.filter(ids.str.contains("[@=: ]"))


def _number_duplicates(changes: dict[str, str], existing: set[str]) -> dict[str, str]:
    """Return `changes` with a counter appended to colliding names, so that no series merge."""
    counts: dict[str, int] = {}
    numbered = {}
    for old, masked in sorted(changes.items()):
        new = masked
        while new in existing:
            counts[masked] = counts.get(masked, 1) + 1
            new = f"{masked} #{counts[masked]}"
        existing.add(new)
        numbered[old] = new
    return numbered
