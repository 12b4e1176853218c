"""Recognizes the format of a file by its content, and passes it to that format's parser."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
import polars as pl

from cclh.collectors.traces import jaeger_api, json_messages, otlp_parser
from cclh.errors import InputError
from cclh.importing.exported_data import ExportedData, FileFormat, UnsupportedContentError
from cclh.importing.formats import (
    container_logs,
    documents,
    kubernetes_objects,
    prometheus,
    rcaeval,
)
from cclh.importing.formats.otlp import OtlpParser

type Fields = Mapping[str, msgspec.Raw]

# Lines that a terminal or a chat adds: a prompt, a comment, a code fence, and kubectl's messages.
_TERMINAL_LINE = re.compile(
    rb"\n(?:\$ |PS \S+> |#|//|```|Warning: |[WE]\d{4} \d\d:|Error from server |No resources found"
    rb"|Cluster info dumped ).*"
)
_JSON_START = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_YAML_START = re.compile(rb"(?:[ \t]*+(?:---)?+\n)*+(?:- )?(?:apiVersion|kind|items|metadata):\s")
# Identifies an export whose first document is invalid. Without it, the file may be a log.
_JSON_SIGNATURE = re.compile(
    rb'"(?:apiVersion|items|resource(?:Spans|Logs|Metrics)|batches|resultType|metric|spans)"\s*:'
    rb'|^\s*\{\s*(?:"[^"]*"\s*:\s*\[|\n)'
)
_KUBECTL_TEXT = re.compile(rb"\s*(?:(?:NAME|NAMESPACE|LAST SEEN) {2,}[A-Z]|Name: {2,}\S)")
_SIGNATURE_BYTES = 4096  # a guess
_RESOURCE_KEYS = {
    "resourceSpans": FileFormat.OTLP_TRACES,
    "batches": FileFormat.OTLP_TRACES,  # Tempo
    "resourceLogs": FileFormat.OTLP_LOGS,
    "resourceMetrics": FileFormat.OTLP_METRICS,
}
# The keys of an application's JSON log, whose other keys may equal those of an export.
_LOG_RECORD_KEYS = {"msg", "message", "level", "severity", "@timestamp", "timestamp", "ts"}
# The query APIs of Prometheus, Jaeger and Tempo nest their payloads under these keys.
_ENVELOPE_KEYS = ("data", "result", "trace")
_MAX_ENVELOPE_DEPTH = 3  # derived: an array of replies, `data`, and its array of traces
# The parsers index into the JSON, so a document of the wrong shape raises any of these.
_PARSE_ERRORS = (TypeError, ValueError, AttributeError, OverflowError, pl.exceptions.PolarsError)
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw]).decode


def add_file(data: ExportedData, path: Path, content: bytes) -> None:
    """Parse `content`, which was read from `path`, into `data`.

    Raises `UnsupportedContentError` for an unknown format, and `InputError` for an invalid file.
    """
    if rcaeval.is_onset_file(path):
        rcaeval.add_onset(data, content)
        data.summary.record_used(path, FileFormat.RCAEVAL_ONSET)
        return
    content, dumped_logs = container_logs.split_dump_sections(path, content)
    data.logs += dumped_logs
    if not content.strip():
        if dumped_logs:
            return
        raise UnsupportedContentError("empty")
    if _add_documents(data, path, content):
        return
    if file_format := rcaeval.add_csv_table(data, path, content):
        data.summary.record_used(path, file_format)
    elif _KUBECTL_TEXT.match(content):
        raise UnsupportedContentError("kubectl's text output; export it with kubectl get -o json")
    else:
        data.logs += container_logs.parse_log_file(path, content)


def _add_documents(data: ExportedData, path: Path, content: bytes) -> bool:
    """Add the JSON or YAML documents of `content`. Returns False if it may be a log or a table."""
    head = _clear_terminal_lines(content[:_SIGNATURE_BYTES])
    warnings: list[str] = []
    if _YAML_START.match(head):
        texts = documents.split_yaml_documents(_clear_terminal_lines(content))
    elif _JSON_START.match(head):
        texts = documents.split_json_documents(_clear_terminal_lines(content), warnings)
    else:
        return False
    parser = _DocumentParser(data, path)
    try:
        first_text = next(texts, b"{}")
    except InputError:
        if _JSON_START.match(head) and not _JSON_SIGNATURE.search(head):
            return False
        raise
    is_json_line = _JSON_START.match(head) and b"\n" not in first_text.strip()
    is_recognized = parser.add_document(first_text)
    if not is_recognized and is_json_line:
        return False  # an application's JSON log
    try:
        for text in texts:
            is_recognized |= parser.add_document(text)
    except InputError:
        if is_recognized:
            raise
        return False  # a log that starts with the application's configuration
    if warnings and not is_recognized:
        return False
    parser.complete_file()
    data.summary.notes += (f"{path}: {warning}" for warning in warnings)
    return True


def _clear_terminal_lines(content: bytes) -> bytes:
    # A pattern that starts with a newline is many times faster than one that starts with `^`.
    return _TERMINAL_LINE.sub(b"\n", b"\n" + content)[1:]


class _DocumentParser:
    """Parses the documents of one file, which may have different formats."""

    def __init__(self, data: ExportedData, path: Path) -> None:
        self._data, self._path = data, path
        self._otlp_parser = OtlpParser(data, path)
        self._reply_indices = itertools.count()
        self._formats: set[FileFormat] = set()
        self._skip_reason: str | None = None

    def add_document(self, text: bytes) -> bool:
        """Add the contents of the JSON document `text`, and return whether any were recognized."""
        payloads = list(_list_payloads(text, _MAX_ENVELOPE_DEPTH))
        for file_format, payload, fields in payloads:
            try:
                self._add_payload(file_format, payload, fields)
            except UnsupportedContentError as error:
                self._skip_reason = str(error)
            except msgspec.ValidationError as error:
                raise InputError(f"invalid {file_format}: {error}") from error
            except KeyError as error:
                raise InputError(f"invalid {file_format}: the field {error} is missing") from error
            except _PARSE_ERRORS as error:
                raise InputError(
                    f"invalid {file_format}: a field has an unexpected type or value"
                ) from error
            else:
                self._formats.add(file_format)
        return bool(payloads)

    def complete_file(self) -> None:
        if not self._formats:
            raise UnsupportedContentError(self._skip_reason or "JSON or YAML of an unknown format")
        self._otlp_parser.store_rows()
        for file_format in sorted(self._formats):
            self._data.summary.record_used(self._path, file_format)

    def _add_payload(self, file_format: FileFormat, text: bytes, fields: Fields) -> None:
        data, decode_json = self._data, msgspec.json.decode
        match file_format:
            case FileFormat.OBJECTS:
                kind = decode_json(fields["kind"]) if "kind" in fields else None
                kubernetes_objects.add_objects(
                    data, text, is_list="items" in fields, document_kind=kind
                )
            case FileFormat.JAEGER:
                jaeger_api.parse_v1_traces(
                    json_messages.JaegerV1Response(
                        [decode_json(text, type=json_messages.JaegerTrace)]
                    ),
                    data.span_parser,
                )
            case FileFormat.OTLP_TRACES:
                resources = decode_json(text, type=list[json_messages.ResourceSpans] | None)
                otlp_parser.parse_otlp_json(resources or (), data.span_parser)
            case FileFormat.OTLP_LOGS:
                self._otlp_parser.add_logs(decode_json(text) or ())
            case FileFormat.OTLP_METRICS:
                self._otlp_parser.add_metrics(decode_json(text) or ())
            case FileFormat.PROMETHEUS if "errorType" in fields:
                raise UnsupportedContentError(
                    f"Prometheus replied with the error {decode_json(fields['errorType'])}"
                )
            case FileFormat.PROMETHEUS:
                prometheus.add_range_reply(data, self._path, text, next(self._reply_indices))
            case _:
                rcaeval.add_metric_mapping(data, fields)


def _is_export(fields: Fields) -> bool:
    """Return whether `fields` are an export's, although they have a key of a log record."""
    return "apiVersion" in fields or rcaeval.is_metric_mapping(fields)


def _list_payloads(text: bytes, max_depth: int) -> Iterator[tuple[FileFormat, bytes, Fields]]:
    """Yield the format, JSON text and top-level fields of each recognized part of `text`."""
    try:
        fields = _decode_fields(text)
    except msgspec.DecodeError:  # a scalar
        return
    children: Iterable[msgspec.Raw] = ()
    if isinstance(fields, list):
        # `promtool query range -o json` prints the series without an envelope.
        if fields and re.match(rb'\{\s*"metric"\s*:', bytes(fields[0])):
            yield FileFormat.PROMETHEUS, text, {}
        else:
            children = fields
    elif fields.keys() & _LOG_RECORD_KEYS and not _is_export(fields):
        return
    elif "kind" in fields and fields.keys() & {"items", "metadata"}:
        yield FileFormat.OBJECTS, text, fields
    elif fields.keys() == {"apiVersion", "items"}:  # truncated YAML is still valid
        raise InputError(
            "the List has no `kind` after its items, so it is truncated; export it again"
        )
    elif resource_keys := fields.keys() & _RESOURCE_KEYS:
        yield from (
            (_RESOURCE_KEYS[key], bytes(fields[key]), fields) for key in sorted(resource_keys)
        )
    elif fields.keys() >= {"spans", "processes"}:
        yield FileFormat.JAEGER, text, fields
    elif fields.keys() >= {"resultType", "result"}:
        is_matrix = bytes(fields["resultType"]) == b'"matrix"'
        yield FileFormat.PROMETHEUS, bytes(fields["result"]) if is_matrix else b"[]", fields
    elif fields.keys() >= {"status", "errorType"}:
        yield FileFormat.PROMETHEUS, text, fields
    elif rcaeval.is_metric_mapping(fields):
        yield FileFormat.RCAEVAL_METRICS, text, fields
    else:
        children = [fields[key] for key in _ENVELOPE_KEYS if key in fields]
    for child in children if max_depth else ():
        yield from _list_payloads(bytes(child), max_depth - 1)
