"""Reads user-written YAML within size limits. Scalars stay strings, so `007` stays `007`."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any, cast

import yaml

from cclh.errors import InputError

# The three limits are guesses.
MAX_NESTING = 16
_MAX_QUOTED_KEY_LENGTH = 60
_CHARACTERS_PER_ITEM = 100  # a long scalar counts as several items
# Hints for copy-and-paste artifacts that PyYAML's error messages do not identify.
_HINTS = {
    "\t": "indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}": "there is a no-break space on this line or the one above",
    "```": "remove the Markdown fence",
}


def read_yaml_documents(path: Path, max_bytes: int, max_items: int) -> list[tuple[Any, yaml.Node]]:
    """Return (content, root node) for each non-empty document in `path`.

    The root node carries line numbers for error messages. Raises `InputError` if the file is
    invalid, is larger than `max_bytes`, or has more than `max_items` keys, values and collections
    after alias expansion.
    """
    try:
        with path.open("rb") as file:
            text = file.read(max_bytes + 1)
        if len(text) > max_bytes:
            raise InputError(f"{path}: larger than {max_bytes // 1024:,} KiB, which is the limit")
        check_size(text, max_items)
        loader, documents = _Loader(text), []
        while loader.check_node() and (root := loader.get_node()):
            if (content := loader.construct_document(root)) is not None:
                documents.append((content, root))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        # str(error) quotes the source line, which may contain a secret.
        line_index = error.problem_mark.line if error.problem_mark else 0
        context = b"".join(text.splitlines()[max(line_index - 1, 0) : line_index + 1])
        hints = "".join(
            f"; {hint}" for pattern, hint in _HINTS.items() if pattern.encode() in context
        )
        raise InputError(f"{path}: line {line_index + 1}: {error.problem}{hints}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not plain text; save it as UTF-8") from error
    return documents


def check_size(text: bytes, max_items: int, max_nesting: int = MAX_NESTING) -> None:
    """Raise if `text` exceeds `max_nesting` or `max_items`, without constructing any object.

    libyaml recurses on the C stack, and nested aliases expand exponentially.
    """
    item_count = 0
    open_collections: list[tuple[str | None, int]] = []
    anchor_sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            anchor_sizes[event.anchor] = 1 + len(event.value) // _CHARACTERS_PER_ITEM
            item_count += anchor_sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, item_count))
            anchor_sizes[event.anchor] = max_items  # rejects recursive aliases
            item_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_at_start = open_collections.pop()
            anchor_sizes[anchor] = item_count - count_at_start
        elif isinstance(event, yaml.AliasEvent):
            item_count += anchor_sizes.get(event.anchor, 1)
        if len(open_collections) > max_nesting:
            problem = f"nested deeper than {max_nesting} levels, which is the limit"
        elif item_count > max_items:
            problem = f"more than {max_items:,} items with aliases expanded, which is the limit"
        else:
            continue
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=cast(Any, event.start_mark))


class _Loader(yaml.CSafeLoader):
    """A safe loader that keeps scalars as strings and rejects duplicate keys."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first_character: [
            (tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))
        ]
        for first_character, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }
    # Explicitly tagged scalars, such as `!!int x`, also stay strings.
    yaml_constructors = yaml.CSafeLoader.yaml_constructors | {
        f"tag:yaml.org,2002:{tag}": yaml.CSafeLoader.construct_yaml_str
        for tag in ("int", "float", "bool", "timestamp")
    }

    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        self._flattened_nodes: set[yaml.Node] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Reject duplicate keys in `node`, before merge keys (`<<`) add inherited ones."""
        if node in self._flattened_nodes:
            return
        self._flattened_nodes.add(node)
        keys = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(
                    problem="a mapping key must be a scalar", problem_mark=key.start_mark
                )
            if key.value in keys:
                problem = f"{key.value[:_MAX_QUOTED_KEY_LENGTH]} is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            keys.add(key.value)
        super().flatten_mapping(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Construct the mapping without the keys whose value is null."""
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value is not None}
