"""Tests the rendering of HTML and Markdown reports."""

import html
import re
from datetime import timedelta

import jinja2
import markdown_it
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cclh.api.diagnosis import Verdict
from cclh.reports import rendering
from cclh.reports.rendering import render_report
from cclh.snapshot import tables
from tests.support.report_samples import make_outage

FORMATS = ("html", "markdown")
MARKUP = "<img/src=x>\"'&amp;[a](http://b)|*c*`d`_e_\\{{7*7}}\x1b[2J\u202e\n#"
ESCAPED_MARKUP = "<img/src=x>\"'&amp;[a](http://b)|*c*`d`_e_\\{{7*7}}\\x1b[2J\\u202e\\n#"


def render_html(outage, report_format):
    """Render the report of `outage`, and convert Markdown to HTML."""
    text = render_report(outage.snapshot, outage.diagnosis, report_format, "shop")
    if report_format == "html":
        return text
    return markdown_it.MarkdownIt().enable(["table", "strikethrough"]).render(text)


def extract_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


@pytest.mark.parametrize("report_format", FORMATS)
def test_report_contains_every_section(outage, report_format):
    text = extract_text(render_html(outage, report_format))
    for part in (
        "cart-1 ran out of CPU",
        "2027-01-02 03:06:00 UTC",
        "cpu_cores of cart-1 rose",
        "cart → web",
        "Unhealthy ×3",  # noqa: RUF001
        "ERROR deadline exceeded after 180 ms",
        "took 540 ms, baseline 30 ms",
        "sampled 1 in 10",
        'rate(cpu_seconds{namespace="shop"}[1m])',
    ):
        assert part in text


@pytest.mark.parametrize("report_format", FORMATS)
def test_report_escapes_user_text(report_format):
    plain, with_markup = (
        render_html(make_outage(text=text), report_format) for text in ("x", MARKUP)
    )
    assert re.findall(r"</?\w+", with_markup) == re.findall(r"</?\w+", plain)
    assert extract_text(with_markup).count(ESCAPED_MARKUP) > 20
    assert not {"\x1b", "\u202e"} & set(with_markup)


@pytest.mark.parametrize("report_format", FORMATS)
@pytest.mark.parametrize("secret", ["password=PLANTED", "PLANTED@example.com", "a://u:PLANTED@h"])
def test_report_masks_secrets(report_format, secret):
    text = render_html(make_outage(secret=secret), report_format)
    assert "PLANTED" not in text
    assert extract_text(text).count("[masked]") > 10


@pytest.mark.parametrize("report_format", FORMATS)
@pytest.mark.parametrize("source", ["{{ absent }}", "{% if outage.absent %}{% endif %}"])
def test_template_raises_for_undefined_name(outage, report_format, source):
    template = rendering.get_environment(report_format).from_string(source)
    with pytest.raises(jinja2.UndefinedError):
        template.render(outage=outage)


def test_html_report_has_no_external_references(outage):
    text = render_html(outage, "html")
    assert "<script" not in text
    targets = re.findall(r'(?:href="|src="|url\()([^")]*)', text)
    assert targets
    assert all(
        target == "data:," or f'id="{target.removeprefix("#")}"' in text for target in targets
    )


def test_report_is_independent_of_row_order():
    outage = make_outage(extra_workload_count=20)
    reversed_tables = {
        name: outage.snapshot.get_table(name).reverse()
        for name in ("instances", "metrics", "logs", "calls")
    }
    assert render_html(outage.replace_tables(**reversed_tables), "html") == render_html(
        outage, "html"
    )


def test_report_omits_suspects_for_no_anomaly(outage):
    text = extract_text(
        render_html(
            outage.replace_diagnosis(verdict=Verdict.NO_ANOMALY, summary="Healthy."),
            "markdown",
        )
    )
    assert "No anomaly" in text
    assert "90%" not in text


@pytest.mark.parametrize("report_format", FORMATS)
def test_report_of_empty_snapshot_states_impact_of_missing_data(outage, report_format):
    empty = outage.replace_tables(
        **{name: tables.make_empty_table(name) for name in tables.LAYOUTS}, sources=()
    )
    empty = empty.replace_diagnosis(verdict=Verdict.INSUFFICIENT_DATA, suspects=[], onset=None)
    assert "Errors that show only in logs cannot be seen" in extract_text(
        render_html(empty, report_format)
    )


@settings(max_examples=10)
@given(
    dropped=st.sets(st.sampled_from(list(tables.LAYOUTS))),
    value=st.sampled_from([0.0, -5.0, 1e308, float("nan"), float("inf"), None]),
    parent=st.sampled_from(["a", "b", "d", "absent"]),
    onset=st.sampled_from([None, 0, 300, 600]),
    suspect=st.sampled_from(["cart", "node-1", "db", "unknown-pod"]),
)
def test_report_renders_for_degenerate_data(outage, dropped, value, parent, onset, suspect):
    snapshot = outage.snapshot
    degenerate = outage.replace_tables(
        metrics=snapshot.metrics.with_columns(value=pl.lit(value, pl.Float64)),
        spans=pl.concat([snapshot.spans] * 2).with_columns(pl.col("parent_id").fill_null(parent)),
    )
    first = outage.diagnosis.suspects[0].model_copy(update={"name": suspect})
    degenerate = degenerate.replace_tables(
        **{name: tables.make_empty_table(name) for name in dropped}
    ).replace_diagnosis(
        onset=None if onset is None else snapshot.start + timedelta(seconds=onset), suspects=[first]
    )
    for report_format in FORMATS:
        text = render_html(degenerate, report_format)
        assert suspect in text
        assert not re.search(r"\b(nan|inf|None)\b(?! of)", text)


@pytest.mark.parametrize("report_format", FORMATS)
def test_report_explains_every_culprit(outage, report_format):
    outage = outage.replace_diagnosis(culprits=["cart-1", "db"])
    text = extract_text(render_html(outage, report_format))
    assert "Why cart-1" in text
    assert "Why db" in text
    assert "it might be" not in text
