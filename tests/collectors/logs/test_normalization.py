"""Tests of joining, sampling and flattening log lines."""

from collections import Counter

import hypothesis
import pytest
from hypothesis import strategies

from cclh.collectors.logs import normalization
from cclh.utils import masking
from tests.support import kubernetes_objects

START_NS = int(kubernetes_objects.START.timestamp()) * 10**9
ARBITRARY_LOG = strategies.lists(strategies.text() | strategies.text('{}":=a \\'), max_size=8)


def normalize_lines(*lines):
    """Return the normalized entries for consecutive `lines` of one container."""
    rows = ((START_NS + index, "web-1", "", line) for index, line in enumerate(lines))
    return normalization.build_log_table([normalization.build_raw_log_frame(rows)], 999, [])[
        "line"
    ].to_list()


def test_build_log_table_samples_pods_at_different_times_within_limit():
    rows = [
        (START_NS + second * 10**9, f"pod-{index}", "", "line")
        for index in range(90)
        for second in range(0, 900, 30)
    ]
    for budget in (90, 45):
        table = normalization.build_log_table([normalization.build_raw_log_frame(rows)], budget, [])
        assert table["instance"].n_unique() == table.height == budget
        assert (
            budget / 4 < (table["time"] < kubernetes_objects.make_time(450)).sum() < budget * 3 / 4
        )


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        (
            '{"ts":1,"level":"error","msg":"no stock","http":{"code":500}}',
            "ERROR no stock http.code=500",
        ),
        ('{"level":50,"time":1,"trace_id":"ab","msg":"a","why":"b c"}', 'ERROR a why="b c"'),
        ('ts=1 level=warn msg="got \\"no\\"" n=3', 'WARN got "no" n=3'),
        ("\x1b[31mGET /?a=b&c=d took=3\x1b[0m\r", "GET /?a=b&c=d took=3"),
        ('{"cut off": ', '{"cut off":'),
        ('{"msg":"\\ud800"}', "?"),
        ("x" * 2**20, "x" * normalization.MAX_LINE_LENGTH),
    ],
    ids=lambda value: value[:20],
)
def test_build_log_table_flattens_structured_lines(line, entry):
    assert normalize_lines(line) == [entry]


@pytest.mark.parametrize(
    "line",
    [
        '{"msg":"login","user":{"password":"open hunter2"}}',
        '{"msg":"call","headers":{"Authorization":["Bearer hunter2hunter2"]}}',
        '{"msg":"got","body":"{\\"password\\": \\"hunter2\\"}"}',
        '{"msg":"got","items":[{"api_key":"hunter2"}]}',
        'level=info password="open hunter2"',
    ],
)
def test_flattened_secret_is_masked(line):
    assert "hunter2" not in masking.mask_text(normalize_lines(line)[0])


@pytest.mark.parametrize(
    "trace",
    [
        ["Traceback (most recent call last):", '  File "a.py", line 1', "    f()", "KeyError: 1"],
        ["java.io.IOException: no", "\tat a.B.c(B.java:1)", "Caused by: x", "\t... 3 more"],
        ["", "goroutine 1 [running]:", "main.(*T).f(0x1)", "\t/a.go:1 +0x1"],
    ],
)
def test_build_log_table_joins_stack_trace_to_its_entry(trace):
    actual = normalize_lines("ERROR failed", *trace, " INFO padded", "done")
    assert actual == ["\n".join(["ERROR failed", *trace]), " INFO padded", "done"]


# Each example has the logs of ten pods, since the cost is per call and not per line.
@hypothesis.settings(max_examples=12)
@hypothesis.given(strategies.lists(ARBITRARY_LOG, min_size=10, max_size=10))
def test_build_log_table_returns_at_most_one_entry_per_line(logs):
    rows = [
        (START_NS + line_index, f"pod-{pod_index}", "", line)
        for pod_index, lines in enumerate(logs)
        for line_index, line in enumerate(lines)
    ]
    table = normalization.build_log_table([normalization.build_raw_log_frame(rows)], 999, [])
    entry_counts = Counter(table["instance"])
    assert all(entry_counts[f"pod-{index}"] <= len(lines) for index, lines in enumerate(logs))
    assert all(table["line"])
