"""YAML documents that map a location in their content to a line number."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from cclh.errors import InputError
from cclh.pubsub.graph import schema
from cclh.utils import yaml_reader

# Input limits per file; both are guesses.
MAX_BYTES = 16 * 2**20
MAX_ITEMS = 2_000_000


@dataclass(frozen=True)
class Document:
    path: Path
    content: Any
    root: yaml.Node

    def make_error(self, location: schema.Location, reason: str) -> InputError:
        """Return an error with the line of `location`, or of its longest prefix that exists."""
        node, line, key_path = self.root, self.root.start_mark.line, ""
        for component in location:
            label = component
            if isinstance(node, yaml.MappingNode):
                for key, value in [pair for pair in node.value if pair[0].value == component][-1:]:
                    node, line = value, key.start_mark.line
            elif isinstance(node, yaml.SequenceNode) and component in range(len(node.value)):
                node = node.value[component]
                line, label = node.start_mark.line, _get_item_label(node) or component
            key_path += f"[{label}]" if isinstance(component, int) else f".{component[:60]}"
        prefix = f" {key_path.removeprefix('.')}:" if key_path else ""
        return InputError(f"{self.path}: line {line + 1}:{prefix} {reason}")


def read_documents(path: Path) -> list[Document]:
    """Parse all documents in `path`. Raise InputError if there are none."""
    parsed_documents = [
        Document(path, *parts)
        for parts in yaml_reader.read_yaml_documents(path, MAX_BYTES, MAX_ITEMS)
    ]
    if not parsed_documents:
        raise InputError(f"{path}: the file is empty")
    return parsed_documents


def _get_item_label(node: yaml.Node) -> str | None:
    """Return the `name` or `topic` of a list item, for use in error messages."""
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    labels = [value.value for key, value in pairs if key.value in ("name", "topic")]
    return labels[-1][:60] if labels and isinstance(labels[-1], str) else None
