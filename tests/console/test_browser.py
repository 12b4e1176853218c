"""Goes through the console in headless Chromium."""

import dataclasses
import re

import polars as pl
import pytest
from playwright.sync_api import expect

from cclh.snapshot import labels, serialization
from tests.support import console
from tests.support.incident_samples import make_diagnosis
from tests.support.report_samples import make_outage

pytestmark = pytest.mark.skipif(not console.CHROMIUM, reason="needs chromium on PATH")
MARKUP = "<img src=x onerror=alert(1)>'\"</script>"


@pytest.fixture(scope="module")
def browser_page():
    with console.open_page() as page:
        yield page


@pytest.fixture
def page(browser_page):
    browser_page.set_viewport_size({"width": 1280, "height": 900})
    yield browser_page
    browser_page.goto("about:blank")


def test_user_finds_inspects_confirms_and_downloads_incident(page, copy_example):
    directory = copy_example("out-of-memory").parent
    copy_example("missing-secret")
    with console.serve_directory(directory) as url:
        page.goto(url)
        expect(page.locator(".row .tag.bad")).to_have_count(2)
        page.keyboard.press("/")
        page.keyboard.type("oomkilled")
        expect(page.locator(".row")).to_have_count(1)
        page.locator("h1").click()
        page.keyboard.press("j")
        page.keyboard.press("Enter")
        expect(page.locator(".answer")).to_contain_text("192Mi → 24Mi")
        expect(page.locator(".answer")).to_contain_text("OOMKilled (exit code 137)")

        report = console.inspect_confirm_and_download(page, "api", "nginx")
        assert "192Mi → 24Mi" in report
        assert "<script" not in report and "data-entity" not in report
        assert labels.read_labels(directory) == [labels.Label("out-of-memory", "api", "memory")]

        page.get_by_role("button", name="Correct…").click()
        page.get_by_label("Culprit a workload").fill("postgre")
        page.keyboard.press("Enter")
        expect(page.locator("#correct .form-error")).to_contain_text("Similar names: postgres")
        page.get_by_label("Culprit a workload").fill("postgres")
        page.keyboard.press("Enter")
        expect(page.locator(".review")).to_contain_text("Cause corrected")

        page.get_by_role("button", name="Rerun").click()
        expect(page.locator(".runs li")).to_have_count(2)

        assert console.submit_from_other_origin(page, f"{url}confirm/out-of-memory") == 403
        assert labels.read_labels(directory) == [labels.Label("out-of-memory", "postgres")]


@pytest.fixture
def outage_url(cluster, kubeconfig, tmp_path):
    """The page of an operator's incident that has markup in every name and message."""
    outage = make_outage(text=MARKUP)
    snapshot = dataclasses.replace(
        outage.snapshot, logs=outage.snapshot.logs.with_columns(pl.col("line") + MARKUP)
    )
    serialization.write_snapshot(snapshot, tmp_path / "stored")
    archive = console.archive_snapshot(tmp_path / "stored")
    cluster.create_incident("slow", outage.diagnosis, archive=archive)
    with console.serve_cluster(kubeconfig) as url:
        yield f"{url}incidents/shop/slow"


def test_charts_share_cursor_and_zoom_and_markup_stays_text(page, outage_url):
    page.goto(outage_url)
    charts, times = page.locator("#signals .u-over"), page.locator("#signals .tooltip time")
    charts.first.hover()
    expect(times.nth(1)).to_have_text(times.first.inner_text())
    expect(page.locator(".tooltip b").first).to_have_text(re.compile(r"\d"))

    def read_time_at_left_edge():
        charts.nth(1).hover(position={"x": 1, "y": 20})
        return times.nth(1).inner_text()

    window_start, box = read_time_at_left_edge(), charts.first.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.8, box["y"] + 20, steps=2)
    page.mouse.up()
    expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()
    assert read_time_at_left_edge() > window_start
    page.locator("#signals .uplot").first.press("0")
    assert read_time_at_left_edge() == window_start

    expect(page.locator("h1")).to_contain_text(MARKUP)
    expect(page.locator("main :is(img, script)")).to_have_count(0)
    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def test_list_updates_without_reload_and_theme_persists(page, cluster, kubeconfig):
    with console.serve_cluster(kubeconfig) as url:
        page.goto(url)
        expect(page.locator("#incidents")).to_contain_text("No incidents")
        cluster.create_incident("slow", make_diagnosis())
        expect(page.locator(".row")).to_contain_text("cart-1 ran out of CPU.")
        page.get_by_role("button", name="Switch between").click()
        page.locator(".row").click()
        expect(page.locator("#sections")).to_contain_text("has no stored snapshot")
        expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")
