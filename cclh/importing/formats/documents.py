"""Splits JSON or YAML text into documents, each as JSON."""

import json
import re
from collections.abc import Iterator
from typing import cast

import msgspec
import yaml

from cclh.errors import InputError
from cclh.utils import yaml_reader

# Guesses. PyYAML is about 30 times slower than the JSON parser, so its limit is lower.
MAX_YAML_BYTES = 64 * 2**20
MAX_YAML_NESTING = 64
_ALIAS_EXPANSION_FACTOR = 4  # items per byte; a document without aliases has fewer than 1
_NON_WHITESPACE = re.compile(r"\S")
# The hook discards each object, since only the end of a document is needed.
_scan_json_prefix = json.JSONDecoder(object_pairs_hook=lambda _: None).raw_decode


class _ObjectLoader(yaml.CSafeLoader):
    """Keeps times and `=` as strings, as the YAML library of Kubernetes does."""

    yaml_constructors = yaml.CSafeLoader.yaml_constructors | {
        f"tag:yaml.org,2002:{tag}": yaml.CSafeLoader.construct_yaml_str
        for tag in ("timestamp", "value")
    }


def split_json_documents(content: bytes, warnings: list[str]) -> Iterator[bytes]:
    """Yield each document in `content`: one, several concatenated, or one per line.

    An incomplete last line after a complete document is reported in `warnings`, since a file that
    is still being written ends that way. Other invalid JSON raises `InputError`.
    """
    try:
        msgspec.json.decode(content, type=msgspec.Raw)
    except msgspec.DecodeError:
        yield from _split_concatenated_json(content.decode().rstrip(), warnings)
    else:
        yield content


def _split_concatenated_json(text: str, warnings: list[str]) -> Iterator[bytes]:
    end = 0
    while start := _NON_WHITESPACE.search(text, end):
        try:
            _, end = _scan_json_prefix(text, start.start())
        except json.JSONDecodeError as error:
            if end and text.find("\n", start.start()) < 0:
                warnings.append(f"line {error.lineno}, the last, is incomplete and was skipped")
                return
            is_truncated = not text.endswith(("}", "]")) or error.pos == len(text)
            hint = "; the file may be truncated, so export it again" if is_truncated else ""
            raise InputError(
                f"line {error.lineno} is not valid JSON ({error.msg}){hint}"
            ) from error
        document = text[start.start() : end]
        # Python writes these constants, which are not JSON. Encoding them again gives null.
        has_constant = "NaN" in document or "Infinity" in document
        yield msgspec.json.encode(json.loads(document)) if has_constant else document.encode()


def split_yaml_documents(content: bytes) -> Iterator[bytes]:
    """Yield each non-empty document in `content`. Raises `InputError` for invalid YAML."""
    if len(content) > MAX_YAML_BYTES:
        raise InputError(
            f"the YAML has more than {MAX_YAML_BYTES // 2**20} MiB, which is the limit; "
            "export it with -o json"
        )
    content = _separate_documents(content)
    try:
        yaml_reader.check_size(content, _ALIAS_EXPANSION_FACTOR * len(content), MAX_YAML_NESTING)
        yield from map(msgspec.json.encode, filter(None, yaml.load_all(content, _ObjectLoader)))
    except yaml.MarkedYAMLError as error:
        # str(error) quotes the source line, which may contain a secret.
        line_number = cast(yaml.Mark, error.problem_mark).line + 1
        raise InputError(f"line {line_number} is not valid YAML ({error.problem})") from error
    except yaml.YAMLError as error:
        raise InputError("the YAML has control characters") from error
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(
            "the YAML has a key that is not a string, or an invalid number or boolean; quote it"
        ) from error


def _separate_documents(content: bytes) -> bytes:
    """Insert `---` between outputs that `kubectl get -o yaml >>` appended to one file.

    Without it, they are one mapping with duplicate keys, of which the parser keeps the last.
    """
    has_version = False

    def replace_line_start(match: re.Match[bytes]) -> bytes:
        nonlocal has_version
        is_version = match[0] == b"apiVersion:"
        is_repeated, has_version = has_version and is_version, is_version
        return b"---\n" + match[0] if is_repeated else match[0]

    return re.sub(rb"(?m)^(?:---|apiVersion:)", replace_line_start, content)
