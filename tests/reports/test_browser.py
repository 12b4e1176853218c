"""Measures the HTML report's layout in headless Chromium, from a page that embeds it."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from cclh.reports.rendering import render_report
from tests.support.report_samples import make_outage

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")

PROBE_SCRIPT = """<script>
const getLuminance = color => color.match(/[\\d.]+/g).slice(0, 3).map(c => c / 255)
  .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
  .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0);
function measureFrame(frame) {
  const view = frame.contentWindow, page = view.document;
  const queryAll = selector => [...page.querySelectorAll(selector)];
  const getBackground = e => view.getComputedStyle(e).backgroundColor.startsWith("rgba")
    ? getBackground(e.parentElement) : getLuminance(view.getComputedStyle(e).backgroundColor);
  const getContrast = e => {
    const pair = [getLuminance(view.getComputedStyle(e).color) + 0.05, getBackground(e) + 0.05];
    return Math.max(...pair) / Math.min(...pair);
  };
  const labels = queryAll(".box text");
  return {
    overflow: page.documentElement.scrollWidth - view.innerWidth,
    height: page.body.offsetHeight,
    dark: getBackground(page.body) < 0.5,
    contrast: Math.min(
      ...queryAll("h1, b, small, a, code, .tag, .verdict, .note").map(getContrast)),
    smallestLabel: Math.min(...labels.map(e => e.getBoundingClientRect().height)),
    overflowingLabels: labels.filter(e => e.getBBox().x + e.getBBox().width
      > e.parentNode.querySelector("rect").getBBox().width).length,
    charts: queryAll("#evidence .line").filter(e => e.getBoundingClientRect().width > 150).length,
    injected: queryAll("body :is(img, script, iframe)").length,
    requests: view.performance.getEntriesByType("resource").length,
    heading: page.querySelector("h1").textContent,
  };
}
onload = () => document.body.textContent
  = "RESULT" + JSON.stringify([...document.querySelectorAll("iframe")].map(measureFrame)) + "END";
</script>"""
MARKUP = "<img src=x onerror=alert(1)></svg></style><script>alert(1)</script>"


@pytest.fixture(scope="module")
def frames():
    """Three iframes: 500 pods at desktop and phone widths, and an outage with markup in names."""
    large, with_markup = (
        html.escape(render_report(outage.snapshot, outage.diagnosis, "html"))
        for outage in (make_outage(extra_workload_count=100), make_outage(text=MARKUP))
    )
    pages_and_widths = ((large, 1280), (large, 390), (with_markup, 1280))
    return "".join(
        f'<iframe width="{width}" srcdoc="{page}"></iframe>' for page, width in pages_and_widths
    )


@pytest.mark.parametrize("dark", [False, True], ids=["light", "dark"])
def test_html_report_is_readable_and_runs_no_injected_markup(frames, tmp_path, dark):
    probe = tmp_path / "probe.html"
    probe.write_text(f"<!doctype html><meta charset=utf-8>{PROBE_SCRIPT}{frames}", encoding="utf-8")
    command = [
        CHROMIUM,
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--blink-settings=preferredColorScheme={0 if dark else 1}",
        *("--dump-dom", probe.as_uri()),
    ]
    process = subprocess.run(command, capture_output=True, text=True, timeout=180)
    if "sandbox" in process.stderr and not process.stdout:
        pytest.skip("Chromium's sandbox cannot start here")
    match = re.search(r"<body>RESULT(.*)END", process.stdout)
    assert match, process.stderr
    desktop, phone, with_markup = json.loads(html.unescape(match[1]))

    for view in (desktop, phone, with_markup):
        assert view["dark"] == dark
        assert view["overflow"] <= 0
        assert view["contrast"] >= 4.5
        assert view["charts"] == 5
        assert view["overflowingLabels"] == view["injected"] == view["requests"] == 0
    assert desktop["smallestLabel"] >= 11
    assert desktop["height"] < 4000
    assert MARKUP in with_markup["heading"]
