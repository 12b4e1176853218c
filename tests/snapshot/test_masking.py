"""Tests of snapshot masking: free text, names and private keys that span rows."""

import base64
import json
import random
import textwrap
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from cclh.collectors.logs import normalization
from cclh.snapshot import tables
from cclh.snapshot.masking import mask_snapshot
from cclh.utils import masking

START = datetime(2027, 1, 1, tzinfo=UTC)
LOG_FORMATS = {
    "plain": lambda line: line,
    "prefix": lambda line: f"2027-01-01T00:00:00.123Z INFO [main] loaded: {line}",
    "json": lambda line: json.dumps({"level": "info", "msg": line, "pid": 1234}),
    "logfmt": lambda line: f'level=info msg="{line}" app=cart',
    "docker": lambda line: json.dumps({"log": line + "\n", "stream": "stdout"}),
}


def mask_tables(**frames):
    return mask_snapshot(tables.build_snapshot(START, None, START + timedelta(hours=1), frames))


def test_mask_snapshot_masks_free_text_without_mutating_input():
    start = datetime(2027, 1, 1, tzinfo=UTC)
    texts = ["fine", "token=abc", "fine too"]
    rows = pl.DataFrame(
        {"time": start, "instance": "a", "entity": "a", "reason": "Failed", "duration": 1.0}
        | {"trace_id": "1", "span_id": "1", "line": texts, "operation": texts}
        | {"message": [None, "token=abc", ""]}
    )
    snapshot = tables.build_snapshot(
        start,
        None,
        start + timedelta(minutes=1),
        dict.fromkeys(("logs", "events", "spans"), rows),
        [tables.Source(name="logs", state="Unavailable", message="http://u:p@loki refused")],
    )
    masked = mask_snapshot(snapshot)
    expected = ["fine", "token=[masked]", "fine too"]
    assert masked.logs["line"].to_list() == masked.spans["operation"].to_list() == expected
    assert masked.events["message"].to_list() == [None, "token=[masked]", ""]
    assert masked.sources[0].message == "http://[masked]@loki refused"
    assert snapshot.logs["line"].to_list() == texts


@pytest.mark.parametrize("use_collector", [False, True])
@pytest.mark.parametrize("last_line_bytes", [1, 3, 8, 40])
@pytest.mark.parametrize("log_format", LOG_FORMATS)
def test_private_key_logged_line_by_line_is_masked(log_format, last_line_bytes, use_collector):
    # The zeros give a line that no randomness test finds, as in OpenSSH's format.
    key = bytes(48) + random.Random(last_line_bytes).randbytes(4 * 48 + last_line_bytes)
    body = textwrap.wrap(base64.b64encode(key).decode(), 64)
    lines = ["-----BEGIN " + "PRIVATE KEY-----", *body, "-----END PRIVATE KEY-----", "done"]
    rows = [
        (1000 * index, instance, "stdout", LOG_FORMATS[log_format](text))
        for index, line in enumerate(lines)
        for instance, text in (("a", line), ("b", "idle"))
    ]
    frame = normalization.build_raw_log_frame(rows)
    if use_collector:
        logs = normalization.build_log_table([frame], 100, [])
    else:
        logs = frame.with_columns(time=(pl.col("ns") // 1000).cast(tables.TIME))
    masked = "\n".join(mask_tables(logs=logs).logs["line"])
    assert [line for line in body if line.rstrip("=") in masked] == []
    assert "done" in masked and masked.count("idle") == len(lines)


def test_metric_names_are_masked_and_stay_distinct():
    names = ['logins{user="ann@example.com"}', 'logins{user="bob@example.com"}', "up password=ab"]
    snapshot = mask_tables(
        metrics=pl.DataFrame(
            {"time": START, "entity": "a", "family": "other", "metric": names, "value": 1.0}
        ),
        queries=pl.DataFrame({"source": "metrics", "query": names, "metric": names}),
    )
    expected = ['logins{user="[masked]"}', 'logins{user="[masked]"} #2', "up password=[masked]"]
    assert snapshot.metrics["metric"].to_list() == expected
    assert snapshot.queries["metric"].to_list() == expected
    assert sorted(snapshot.metric_series.keys["metric"]) == expected
    assert mask_snapshot(snapshot).metrics.equals(snapshot.metrics)


@pytest.mark.parametrize("name", tables.LAYOUTS)
def test_every_text_column_is_masked(name):
    defaults = {tables.TIME: START, tables.TEXT: "amqp://app:hunter2@mq", tables.NUMBER: 1.0}
    row = {column: defaults.get(dtype) for column, dtype in tables.LAYOUTS[name].schema.items()}
    row |= {"kind": "pod"} if name == "instances" else {"family": "cpu"} if "family" in row else {}
    masked = mask_tables(**{name: pl.DataFrame([row])}).get_table(name).row(0, named=True)
    for column, value in row.items():
        if value == defaults[tables.TEXT]:
            assert masked[column] == "amqp://[masked]@mq", column


@pytest.mark.parametrize("log_format", ["plain", "docker"])
def test_form_field_logged_line_by_line_is_masked(log_format):
    header = 'Content-Disposition: form-data; name="{}"'.format
    texts = [header("user"), "", "ann", "--b", header("password"), "", "swordfish", "--b--"]
    lines = [LOG_FORMATS[log_format](text) for text in texts]
    masked = mask_tables(logs=pl.DataFrame({"time": START, "instance": "a", "line": lines}))
    expected = [line.replace("swordfish", masking.MASK) for line in lines]
    assert masked.logs["line"].to_list() == expected
