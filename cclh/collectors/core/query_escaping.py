"""Escaping for PromQL, LogQL and TraceQL, which all use Go string literals and RE2 syntax."""

import json
import re
from collections.abc import Iterable, Mapping


def quote_string(text: str) -> str:
    """Return `text` as a double-quoted string literal."""
    return json.dumps(text, ensure_ascii=False)


def build_alternation(values: Iterable[str]) -> str:
    """Return a regular expression whose alternatives are the escaped `values`."""
    return "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in sorted(values))


def build_label_matcher(label: str, values: Iterable[str]) -> str:
    """Return a matcher for `label` being one of `values`: `=` for one value, otherwise `=~`."""
    distinct_values = set(values)
    if len(distinct_values) == 1:
        return f"{label}={quote_string(distinct_values.pop())}"
    return f"{label}=~{quote_string(build_alternation(distinct_values))}"


def build_equality_matchers(labels: Mapping[str, str]) -> list[str]:
    """Return one `name="value"` matcher per item of `labels`.

    Dots in names become underscores, as in the metric and log stores that ingest OTLP attributes.
    """
    return [build_label_matcher(name.replace(".", "_"), [value]) for name, value in labels.items()]
