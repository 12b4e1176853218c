"""Bounds a tool's result, and makes every string in it safe to show to an assistant."""

import re
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from cclh.api.diagnosis import MAX_MESSAGE_LENGTH, Diagnosis
from cclh.mcp_server.results import ToolResult
from cclh.reports import presentation
from cclh.snapshot.objects.workload_names import is_kubernetes_name
from cclh.utils.formatting import join_names
from cclh.utils.text import sanitize_text, truncate_text

_MAX_LISTED_PATHS = 5  # a guess that keeps a note short
# A model reads zero-width and tag characters, but its user cannot see them.
_INVISIBLE_CHARACTERS = re.compile("[\u200b-\u200f\u2060-\u2064\ufeff\U000e0000-\U000e01ef]")
# An assistant passes these fields back as arguments, so a Kubernetes name in one is not masked,
# even if it resembles a secret. Snapshots treat names in the same way.
_NAME_FIELDS = frozenset({
    "name", "namespace", "workload", "entity", "entities", "peer", "instance", "culprit",
    "culprits", "path", "related_entity", "diagnosis_id",
})  # fmt: skip


def quote_text(text: str) -> str:
    """Return `text` on one line, with secrets masked and invisible characters escaped."""
    return _INVISIBLE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], sanitize_text(text))


def sanitize_result[T: ToolResult](result: T) -> T:
    """Return `result` with each string quoted and bounded. `truncated` names the shortened ones."""
    truncated_paths: list[str] = []

    def sanitize_value(value: Any, name: str, path: str, max_length: int) -> Any:
        if isinstance(value, BaseModel):
            return sanitize_model(value, f"{path}.")
        if isinstance(value, list):
            return [
                sanitize_value(item, name, f"{path}[{index}]", MAX_MESSAGE_LENGTH)
                for index, item in enumerate(value)
            ]
        if not isinstance(value, str) or isinstance(value, Enum):
            return value
        is_name = name in _NAME_FIELDS and is_kubernetes_name(value)
        text = value if is_name else quote_text(value)
        if len(text) <= max_length:
            return text
        truncated_paths.append(path)
        # A truncated command could do something else.
        return None if name == "command" else truncate_text(text, max_length)

    def sanitize_model[M: BaseModel](model: M, prefix: str) -> M:
        update = {}
        for name, field in type(model).model_fields.items():
            limits = [item.max_length for item in field.metadata if hasattr(item, "max_length")]
            max_length = min([MAX_MESSAGE_LENGTH, *limits])
            path = prefix + to_camel(name)
            update[name] = sanitize_value(getattr(model, name), name, path, max_length)
        return model.model_copy(update=update)

    sanitized = sanitize_model(result, "")
    if truncated_paths:
        paths = join_names(truncated_paths, _MAX_LISTED_PATHS)
        sanitized.truncated.append(f"Long text was cut in {paths}.")
    return sanitized


def condense_diagnosis(diagnosis: Diagnosis) -> tuple[Diagnosis, list[str]]:
    """Return `diagnosis` with the details that `cclh diagnose` prints, and notes on the rest."""
    explained = presentation.select_explained_suspects(diagnosis)
    listed = presentation.select_listed_suspects(diagnosis)
    suspects = [
        suspect
        if suspect in explained
        else suspect.model_copy(update={"evidence": [], "changes": [], "path": []})
        for suspect in listed
    ]
    notes = []
    if names := [item.name for item in listed if item not in explained]:
        notes.append(f"The details of {', '.join(names)} are omitted; get_evidence returns them.")
    return diagnosis.model_copy(update={"suspects": suspects}), notes
