"""Selects the line of a log entry or stack trace that says why, and shortens it for display."""

import json
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache

from cclh.utils.text import sanitize_text

# The limits are guesses. A quote fits a Slack message, and a line holds a nested exception chain.
MAX_QUOTE_LENGTH = 400
_MAX_LINE_LENGTH = 2000
_MAX_ENTRY_LINES = 200
_MAX_JSON_LENGTH = 32_768

_ANSI_COLOR = re.compile(r"\x1b\[[0-9;]*m")
_JSON_MESSAGE_KEYS = ("msg", "message", "log", "event", "@m")
_JSON_ERROR_KEYS = ("error", "err", "error.message", "exception.message")
_JSON_TRACE_KEYS = ("exception", "exc_info", "stack_trace", "stack", "@x")
# The collector appends a JSON record's fields as `key="value"`, with escaped newlines.
_TRACE_FIELD = re.compile(r' [\w.@]{1,40}=("(?:[^"\\]|\\.)*+")')
# Each pattern is anchored or starts with a literal, which keeps the scan linear.
_EXCEPTION = re.compile(
    r"\s*(?:Caused by: |Exception in thread \"[^\"]*\" |Unhandled [Ee]xception[.:] |---> "
    r"|Uncaught |\[cause\]: |\| )?"
    r"(?:[\w.$:]*(?:Error|Exception)(?: \[\w+\]| \(\w+\))?(?::|$)"  # Python, Java, Node.js, .NET
    r"|(?:[a-z_]\w*\.)+[A-Z][\w$]*(?:: |$))"  # a qualified class with any name
    r"|panic: |fatal error: |thread '.*panicked at|terminate called|\s*what\(\): "
    r"|\S+:\d+:in [`'].*\([A-Z][\w:]*\)$"  # Ruby
    r"|(?:PHP )?Fatal error: +Uncaught|\*\* \([A-Z]|Description: "  # PHP, Elixir, Spring Boot
)
_FATAL = re.compile(
    r"\b(?:FATAL|PANIC|CRITICAL|Fatal|fatal)\b|\[(?:emerg|ALERT)\]|^F\d{4} "
    r"|^(?:exec \S+|\S*sh): |: (?:command )?not found$"
)
_ERROR = re.compile(
    r"(?i)\b(?:err(?:or)?|severe|fail(?:ed|ure)?|cannot|can't|could not|unable|invalid|missing"
    r"|denied|refused|required|not set|no such|unknown|unrecognized|timed out)\b|^E\d{4} "
)
_STACK_FRAME = re.compile(
    r"\s+(?:at |File \"|from |\.\.\. \d|raise |throw |[~^]+$|/|\d+: |Suppressed: )"
    r"|Traceback \(most|During handling of|The above exception|goroutine \d|\s*$"
)
# What a supervisor or a framework prints after the actual error.
_EPILOGUE = re.compile(
    r"Worker failed to boot|HaltServer|exit(?:ed with)? (?:status|code)|npm (?:ERR!|error)"
    r"|check server logs|Application (?:run|startup) failed|CalledProcessError|RUST_BACKTRACE"
    r"|Background on this error|Error starting ApplicationContext|\] Aborting$|KeyboardInterrupt"
)
_LOW_LEVEL = re.compile(r"\b(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|STATEMENT|HINT)\b")
_HEADER_LENGTH = 60  # a guess: a timestamp and a process ID fit before the level
# These are followed by their message on the next line: Rust's panic, Spring Boot's failure report.
_HEADING = re.compile(r"thread '.*panicked at \S+:$|Description:$")
_LEADING_NOISE = re.compile(
    r"\s*(?:Caused by: |---> |\[?\d{4}[-/]\d\d[-/]\d\d[T ][\d:.,]+"
    r"(?:Z| ?[+-][\d:]{4,5}| UTC)?\]?\s+(?:\[\d+\] )?)?"
)


class LineRank(IntEnum):
    """How likely a line is to say why a process failed, in increasing order."""

    STACK_FRAME = 0
    PLAIN = 1
    EPILOGUE = 2
    ERROR = 3
    FATAL = 4
    EXCEPTION = 5


def split_entry(entry: str) -> list[str]:
    """Return the last non-blank lines of a log entry, with JSON and escaped traces decoded."""
    text = _ANSI_COLOR.sub("", _decode_json(entry))
    if "\\n" in text:
        fields = (match[1] for match in _TRACE_FIELD.finditer(text) if "\\n" in match[1])
        text = "\n".join([text, *(_decode_string(field) for field in fields)])
    lines = [line[:_MAX_LINE_LENGTH] for line in text.splitlines() if line.strip()]
    return lines[-_MAX_ENTRY_LINES:]


def extract_line(entry: str, fragment: str) -> str:
    """Return the last line of `entry` that contains `fragment`, or its first if that is empty."""
    position = max(entry.rfind(fragment), 0) if fragment else 0
    start = entry.rfind("\n", 0, position) + 1
    line = entry[max(start, position - _MAX_LINE_LENGTH) : position + _MAX_LINE_LENGTH]
    return line.partition("\n")[0]


def rank_line(line: str) -> LineRank:
    if _STACK_FRAME.match(line):
        return LineRank.STACK_FRAME
    if _EPILOGUE.search(line):
        return LineRank.EPILOGUE
    if _EXCEPTION.match(line):
        return LineRank.EXCEPTION
    if _LOW_LEVEL.search(line, 0, _HEADER_LENGTH):
        return LineRank.PLAIN
    if _FATAL.search(line):
        return LineRank.FATAL
    return LineRank.ERROR if _ERROR.search(line) else LineRank.PLAIN


def select_line(lines: Sequence[str]) -> tuple[int, LineRank, str]:
    """Return the index, rank and text of the last of the highest-ranked `lines`.

    The last one is the deepest cause in Java and .NET, and the uncaught exception in Python.
    """
    best = (0, LineRank.STACK_FRAME, lines[0])
    for index in reversed(range(len(lines))):
        line = lines[index]
        if index + 1 < len(lines) and _HEADING.match(line):
            line = f"{line} {lines[index + 1]}"
        if (rank := rank_line(line)) > best[1]:
            best = (index, rank, line)
            if rank is LineRank.EXCEPTION:
                break
    return best


@lru_cache(maxsize=256)
def format_quote(line: str) -> str:
    """Return `line` masked, without its timestamp, and at most `MAX_QUOTE_LENGTH` long."""
    line = _ANSI_COLOR.sub("", _decode_json(line).partition("\n")[0])
    text = sanitize_text(_LEADING_NOISE.sub("", line, count=1).replace("\t", " ").strip())
    if len(text) <= MAX_QUOTE_LENGTH:
        return text
    # A wrapped error ends with its cause, so the end is kept too.
    half = MAX_QUOTE_LENGTH // 2 - 2
    return f"{text[:half]} … {text[-half:]}"


def _decode_json(entry: str) -> str:
    """Return the level, message, error and stack trace of a JSON record, or else `entry`."""
    if not entry.startswith('{"') or len(entry) > _MAX_JSON_LENGTH:
        return entry
    try:
        record = json.loads(entry)
    except ValueError, RecursionError:
        return entry
    message = ": ".join(_list_field_texts(record, (*_JSON_MESSAGE_KEYS, *_JSON_ERROR_KEYS)))
    if not message:
        return entry
    levels = [level.upper() for level in _list_field_texts(record, ("level", "severity"))]
    return "\n".join([" ".join([*levels, message]), *_list_field_texts(record, _JSON_TRACE_KEYS)])


def _list_field_texts(record: dict[str, object], keys: Sequence[str]) -> Iterator[str]:
    for key in keys:
        value = record.get(key)
        if isinstance(value, dict):
            value = value.get("message")
        if isinstance(value, str) and value:
            yield value


def _decode_string(quoted: str) -> str:
    try:
        return str(json.loads(quoted, strict=False))
    except ValueError:
        return ""
