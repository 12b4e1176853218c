"""Tests for the command-line options that select backends and times."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from cclh.collectors.live.options import ConnectionOptions
from cclh.errors import InputError
from cclh.utils.time_parsing import parse_time

CANONICAL_YAML = "prometheus:\n  url: http://p:9090\n  tenant: 007\nwindow:\n  stepSeconds: 30\n"
NOW = datetime(2027, 1, 2, 12, tzinfo=UTC)


def test_cli_flags_override_settings_file(tmp_path):
    (tmp_path / "s.yaml").write_text(CANONICAL_YAML + "tempo:\n  url: http://t\n")
    merged = ConnectionOptions(
        config=tmp_path / "s.yaml", prometheus="http://q", jaeger="http://j"
    ).load_settings()
    assert (merged.prometheus.url, merged.prometheus.tenant) == ("http://q", "007")
    assert (merged.jaeger.url, merged.tempo.url) == ("http://j", "")


@pytest.mark.parametrize(
    "text",
    [
        "90m",
        "1h30m",
        " 1h30m ago",
        "2027-01-02T10:30:00Z",
        "2027-01-02 12:30+02:00",
        "2027-01-02 10:30:00 UTC",
    ],
)
def test_parse_time_accepts_relative_and_absolute_formats(text):
    expected = datetime(2027, 1, 2, 11, 30, tzinfo=timezone(timedelta(hours=1)))
    assert parse_time("--onset", text, NOW) == expected


@pytest.mark.parametrize("text", ["2027-01-02 10:30", "01/02/2027", "10", ""])
def test_parse_time_rejects_ambiguous_text(text):
    with pytest.raises(InputError, match="--onset"):
        parse_time("--onset", text, NOW)
