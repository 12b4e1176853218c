"""Tests of log line masking and template mining."""

import itertools
import random

import polars as pl
import pytest
from drain3.drain import Drain
from hypothesis import given
from hypothesis import strategies as st

from cclh.features.signals import log_templates
from cclh.features.signals.indexed_drain import IndexedDrain

LINES = [
    "INFO user alice logged in from 10.0.0.1",
    "INFO user bob logged in from 10.0.0.2",
    '{"log":"INFO user carol logged in from 10.0.0.3\\n","stream":"stdout","time":"x"}',
    "WARN cache miss for key 77f0",
]


def get_line_templates(lines):
    indices, texts = log_templates.mine_templates(
        log_templates.mask_lines(pl.Series(lines, dtype=pl.String))
    )
    return [texts[index] for index in indices]


def test_mine_templates_groups_lines_of_one_statement():
    assert get_line_templates(LINES) == ["INFO user <*> logged in from"] * 3 + [
        "WARN cache miss for key"
    ]


@given(st.lists(st.text("ab 1:{\x1b", max_size=12)))
def test_mine_templates_is_invariant_to_repeated_lines(lines):
    assert get_line_templates(lines * 2) == get_line_templates(lines) * 2


@given(st.integers(0, 2**32), st.sampled_from([0.4, log_templates.SIMILARITY_THRESHOLD]))
def test_indexed_drain_matches_drain(seed, similarity):
    rng = random.Random(seed)
    lines = [" ".join(rng.choices("abc", k=rng.choice([0, 1, 5, 10, 10]))) for _ in range(200)]
    expected, actual = (
        [
            (cluster.cluster_id, cluster.get_template())
            for cluster, _ in map(drain.add_log_message, lines)
        ]
        for drain in (Drain(sim_th=similarity), IndexedDrain(sim_th=similarity))
    )
    assert actual == expected


def test_indexed_drain_avoids_pairwise_comparisons(monkeypatch):
    comparisons, compare = [], Drain.get_seq_distance
    monkeypatch.setattr(
        Drain, "get_seq_distance", lambda *args: comparisons.append(1) or compare(*args)
    )
    words = ["".join(characters) for characters in itertools.product("abcdefgh", repeat=3)]
    assert len(
        set(get_line_templates([f"level info {word} {word} {word}" for word in words]))
    ) == len(words)
    assert len(comparisons) < len(words)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("INFO 订单3712已入库", "INFO 订单 已入库"),
        ("保存记录a7f3-9失败\uff0c已丢弃。", "保存记录 失败 已丢弃"),
        ("ユーザー42のデータを保存しました", "ユーザー のデータを保存しました"),
        ("주문 41번 저장", "주문 번 저장"),
        ("Größe größe2 шлюз7", "Größe"),
    ],
)
def test_mask_lines_keeps_words_of_unspaced_scripts(line, expected):
    assert log_templates.mask_lines(pl.Series([line])).to_list() == [expected]


def test_match_templates_finds_stored_template():
    lines = log_templates.mask_lines(
        pl.Series(["INFO user dave logged in from 1.2.3.4", "something else"])
    )
    assert log_templates.match_templates(
        lines, sorted(set(get_line_templates(LINES)))
    ).tolist() == [0, -1]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ERROR could not connect", True),
        ("java.lang.NullPointerException: null", True),
        ('"GET / HTTP/1.1" 503 12', True),
        ("done status=500", True),
        ("E0102 03:04:05 watch ended", True),
        ('"GET / HTTP/1.1" 200 512', False),
        ('{"msg":"done","error":null}', False),
        ("served 500 terrors", False),
    ],
)
def test_flag_error_lines_detects_errors(line, expected):
    assert log_templates.flag_error_lines(pl.Series([line]))[0] == expected


def test_line_processing_is_independent_of_batch_size(monkeypatch):
    lines = pl.Series([*LINES, "ERROR cart.go:42 no stock for 7", "", *reversed(LINES)])
    functions = (
        log_templates.mask_lines,
        lambda lines: log_templates.start_location_extraction(lines)(),
        log_templates.flag_error_lines,
    )
    expected = [list(function(lines)) for function in functions]
    monkeypatch.setattr(log_templates, "_BATCH_SIZE", 3)
    assert [list(function(lines)) for function in functions] == expected
