"""Tests of the report and snapshot endpoints."""

import io
import zipfile

import pytest
import requests

from cclh.api import incident
from cclh.server.report_endpoints import ReportEndpoints


@pytest.fixture
def link(api, start, configure, objects, snapshots, serve):
    api.create_object("slow")
    start()("slow")
    base_url = serve(ReportEndpoints(configure().is_watched, objects, snapshots).build_route())
    return base_url + api.get_status("slow")["report"]["apiPath"].partition("/proxy")[2]


def fetch_url(url):
    return requests.get(url, timeout=30)


def test_link_serves_report_and_snapshot(link):
    page = fetch_url(f"{link}/report.html")
    assert "cart-1 ran out of CPU" in page.text
    assert page.headers["Content-Security-Policy"].startswith("sandbox;")
    assert (
        fetch_url(f"{link}/report.html?download").headers["Content-Type"]
        == "application/octet-stream"
    )
    assert "ran out of CPU" in fetch_url(f"{link}/report.md").text
    archive = zipfile.ZipFile(io.BytesIO(fetch_url(f"{link}/snapshot.zip").content))
    assert "snapshot/snapshot.json" in archive.namelist()


def test_invalid_links_return_identical_404(api, start, link):
    api.create_object("other")
    start()("other")
    invalid_links = [link.replace("/slow/", "/other/"), link.replace("/slow/", "/absent/")]
    responses = [
        fetch_url(f"{url}/snapshot.zip") for url in (*invalid_links, link[:-32] + "0" * 32)
    ]
    assert len({(response.status_code, response.text) for response in responses}) == 1
    assert responses[0].status_code == 404


def test_rerun_revokes_link(api, start, link):
    api.annotate_object("slow", {incident.RERUN: "1"})
    start()("slow")
    assert fetch_url(f"{link}/report.md").status_code == 404


def test_expired_snapshot_returns_404_with_reason(link, tmp_path):
    next((tmp_path / "store").rglob("*.zip")).unlink()
    response = fetch_url(f"{link}/report.html")
    assert response.status_code == 404 and "no longer exists" in response.text
