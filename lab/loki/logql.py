"""A parser for a subset of LogQL: stream selectors, filters, `json` and line counts."""

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|`[^`]*`|\w+|[=!|]~|[!|]=|\S')
_MATCH_OPERATORS = ("=", "!=", "=~", "!~")
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600}


class BadRequest(Exception):
    """An invalid request. The server returns the message with HTTP 400."""


@dataclass(frozen=True)
class Matcher:
    """Matches `pattern` against the value of `label`, or against the line if `label` is None."""

    label: str | None
    pattern: re.Pattern[str]
    negated: bool

    def is_match(self, labels: Mapping[str, str], line: str = "") -> bool:
        if self.label is None:
            return bool(self.pattern.search(line)) != self.negated
        return bool(self.pattern.fullmatch(labels.get(self.label, ""))) != self.negated


@dataclass(frozen=True)
class JsonStage:
    """`| json label="a.b", ...`, which extracts fields of the line as labels."""

    paths: Mapping[str, str]

    def extract_labels(self, line: str) -> dict[str, str]:
        try:
            record = json.loads(line)
        except ValueError:
            return {"__error__": "JSONParserErr"}
        labels = {}
        for label, path in self.paths.items():
            value = record
            for key in path.split("."):
                value = value.get(key, "") if isinstance(value, dict) else ""
            labels[label] = value if isinstance(value, str) else json.dumps(value)
        return labels


@dataclass
class Query:
    """A log query, or a metric query that counts lines if `window_seconds` is set."""

    selector: list[Matcher] = field(default_factory=list)
    filters: list[Matcher | JsonStage] = field(default_factory=list)
    # The range and labels of `sum by (LABELS) (count_over_time(...[RANGE]))`.
    window_seconds: int | None = None
    group_labels: list[str] = field(default_factory=list)


def parse_query(text: str) -> Query:
    """Parse the LogQL `text`, or raise `BadRequest` with Loki's error message."""
    return _Parser(text).parse_query()


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = [
            (token_match[0], token_match.start()) for token_match in _TOKEN.finditer(text)
        ] + [("$end", len(text))]
        self.token_index = 0

    def parse_query(self) -> Query:
        query = Query()
        if self.accept_token("sum"):
            if self.accept_token("by"):
                self.expect_token("(")
                while not self.accept_token(")"):
                    query.group_labels.append(self.expect_pattern(r"[A-Za-z_]\w*", "IDENTIFIER"))
                    self.accept_token(",")
            for token in ("(", "count_over_time", "("):
                self.expect_token(token)
            self.parse_log_query(query)
            self.expect_token("[")
            window = self.expect_pattern(r"\d+[smh]", "RANGE")
            query.window_seconds = int(window[:-1]) * _SECONDS_PER_UNIT[window[-1]]
            for token in "]))":
                self.expect_token(token)
        else:
            self.parse_log_query(query)
        self.expect_token("$end")
        if all(matcher.negated or matcher.is_match({}) for matcher in query.selector):
            raise BadRequest(
                "parse error : queries require at least one regexp or equality matcher that does "
                'not have an empty-compatible value. For instance, app=~".*" does not meet this '
                'requirement, but app=~".+" will'
            )
        return query

    def parse_log_query(self, query: Query) -> None:
        self.expect_token("{")
        query.selector.append(self.parse_label_matcher())
        while self.expect_token("}", ",") == ",":
            query.selector.append(self.parse_label_matcher())
        while operator := self.accept_token("|=", "!=", "|~", "!~", "|"):
            if operator == "|" and self.accept_token("json"):
                query.filters.append(self.parse_json_stage())
                continue
            matcher = (
                self.parse_label_matcher()
                if operator == "|"
                else self.parse_matcher(None, operator)
            )
            query.filters.append(matcher)

    def parse_json_stage(self) -> JsonStage:
        paths: dict[str, str] = {}
        while not paths or self.accept_token(","):
            label = self.expect_pattern(r"[A-Za-z_]\w*", "IDENTIFIER")
            self.expect_token("=")
            paths[label] = _unquote_string(self.expect_pattern(r'".+', "STRING"))
        return JsonStage(paths)

    def parse_label_matcher(self) -> Matcher:
        return self.parse_matcher(
            self.expect_pattern(r"[A-Za-z_]\w*", "IDENTIFIER"), self.expect_token(*_MATCH_OPERATORS)
        )

    def parse_matcher(self, label: str | None, operator: str) -> Matcher:
        quoted = self.expect_pattern(r'(?s)["`].+', "STRING")
        try:
            text = quoted[1:-1] if quoted[0] == "`" else _unquote_string(quoted)
            pattern = re.compile(text if operator[-1] == "~" else re.escape(text))
        except (re.error, SyntaxError) as error:
            raise BadRequest(f"parse error : {error}") from error
        return Matcher(label, pattern, operator[0] == "!")

    def accept_token(self, *tokens: str) -> str | None:
        """Consume and return the next token if it is one of `tokens`. Otherwise return None."""
        return self.expect_token(*tokens) if self.tokens[self.token_index][0] in tokens else None

    def expect_token(self, *tokens: str) -> str:
        """Consume and return the next token, which must be one of `tokens`."""
        return self.expect_pattern("|".join(map(re.escape, tokens)), " or ".join(tokens))

    def expect_pattern(self, pattern: str, expected: str) -> str:
        """Consume and return the next token, which must match `pattern`.

        `expected` describes the token in the error message.
        """
        token, column = self.tokens[self.token_index]
        if not re.fullmatch(pattern, token):
            raise BadRequest(
                f"parse error at line 1, col {column + 1}: syntax error: "
                f"unexpected {token}, expecting {expected}"
            )
        self.token_index += 1
        return token


def _unquote_string(quoted: str) -> str:
    # Go rejects unknown escapes, such as those of `re.escape`, which Python accepts.
    if not re.fullmatch(r'(?:[^\\]|\\[abfnrtv\\"xuU0-7])*', quoted):
        raise SyntaxError("invalid char escape")
    return str(ast.literal_eval(quoted))
