"""Tests secret and non-secret text through `mask_text`, a snapshot and the log collector.

In `data/secrets.txt`, `<S>` is a password too short for the randomness test, `<R>` is a
random token and `<H>` is a hexadecimal one. `<NL>` is a line break. `data/evidence.txt` has
lines that must stay unmasked, and `data/faults.csv` has regression cases.
"""

import csv
import random
import string
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cclh.collectors.logs import normalization
from cclh.snapshot import tables
from cclh.snapshot.masking import mask_snapshot
from cclh.utils import masking

FORMS = Path(__file__).parent / "data"
START = datetime(2027, 1, 1, tzinfo=UTC)
ALPHANUMERIC = string.ascii_letters + string.digits
SECRET_FORMS = (FORMS / "secrets.txt").read_text().splitlines()
EVIDENCE = (FORMS / "evidence.txt").read_text().splitlines()
FRAGMENTS = [
    *("password", "token", "Authorization", "Cookie", "key", "value", "Bearer", "[masked]", ": "),
    *("abc", "Xk3pQ9zLm2Vb", "4111111111111111", "://", "a.example", "%22", "\\n", " -p ", "mysql"),
    *"=:\"'\\ ,;{}[]()<>@&\n",
]
FAULT_SECRET_LENGTHS = (20, 32)
FAULTS = list(csv.DictReader((FORMS / "faults.csv").read_text().splitlines()))


def generate_token(generator, length, alphabet=ALPHANUMERIC):
    return "".join(generator.choices(alphabet, k=length))


def fill_form(form, seed=0):
    generator = random.Random(f"{seed}{form}")
    secrets = {
        "<S>": generate_token(generator, 5, string.ascii_letters)
        + "7"
        + generate_token(generator, 6),
        "<R>": generate_token(generator, 32),
        "<H>": generate_token(generator, 32, "0123456789abcdef"),
    }
    placeholder = next(placeholder for placeholder in secrets if placeholder in form)
    return form.replace(placeholder, secrets[placeholder]).replace("<NL>", "\n"), secrets[
        placeholder
    ]


def fill_fault(row, length):
    secret = generate_token(random.Random(row["text"]), length)
    return row["text"].replace("<SECRET>", secret), row["must_remove"].replace("<SECRET>", secret)


def mask_logs(logs):
    """Return the masked lines of each instance of `logs`, joined with line breaks."""
    snapshot = tables.build_snapshot(START, None, START + timedelta(hours=1), {"logs": logs})
    lines = mask_snapshot(snapshot).logs.group_by("instance").agg(pl.col("line").str.join("\n"))
    return dict(lines.rows())


@pytest.fixture(scope="module")
def masked_texts():
    """Each text's result from `mask_text`, a snapshot and the collector, computed in one batch."""
    texts = [
        *(fill_form(form)[0] for form in SECRET_FORMS),
        *EVIDENCE,
        *(fill_fault(row, length)[0] for row in FAULTS for length in FAULT_SECRET_LENGTHS),
    ]
    instances = [f"pod-{index}" for index in range(len(texts))]
    from_snapshot = mask_logs(pl.DataFrame({"time": START, "instance": instances, "line": texts}))
    raw_logs = normalization.build_raw_log_frame(
        (index, instance, "stdout", line)
        for instance, text in zip(instances, texts, strict=True)
        for index, line in enumerate(text.split("\n"))
    )
    from_collector = mask_logs(normalization.build_log_table([raw_logs], 10_000, []))
    return {
        text: (masking.mask_text(text), from_snapshot[instance], from_collector[instance])
        for instance, text in zip(instances, texts, strict=True)
    }


def contains_fragment(text, secret, length=6):
    return any(secret[i : i + length] in text for i in range(len(secret) - length + 1))


@pytest.mark.parametrize("form", SECRET_FORMS)
def test_secret_is_masked_on_each_path(masked_texts, form):
    text, secret = fill_form(form)
    for masked in masked_texts[text]:
        assert not contains_fragment(masked, secret), masked
        assert masking.mask_text(masked) == masked


@pytest.mark.parametrize("text", EVIDENCE)
def test_non_secret_text_is_preserved_on_each_path(masked_texts, text):
    assert [masked for masked in masked_texts[text] if masking.MASK in masked] == []


@pytest.mark.parametrize("row", FAULTS, ids=lambda row: row["text"])
@pytest.mark.parametrize("length", FAULT_SECRET_LENGTHS)
def test_regression_case_loses_secret_and_keeps_context_on_each_path(masked_texts, row, length):
    text, secret = fill_fault(row, length)
    for masked in masked_texts[text]:
        assert not contains_fragment(masked, secret), masked
        assert row["must_keep"] in masked


@pytest.mark.parametrize("filler", ["ok", "token bucket refilled"])
def test_large_table_is_masked_like_single_texts(filler):
    """Threads select the rows, with a prefilter that depends on how many rows are candidates."""
    texts = [fill_form(form)[0] for form in SECRET_FORMS] + EVIDENCE
    masked = masking.mask_series(pl.Series([filler] * 20_000 + texts))
    assert masked.tail(len(texts)).to_list() == [masking.mask_text(text) for text in texts]


@settings(max_examples=300, derandomize=True)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join))
def test_masking_is_idempotent(text):
    masked = masking.mask_text(text)
    assert masking.mask_text(masked) == masked
