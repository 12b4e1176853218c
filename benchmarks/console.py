"""Measures in Chromium how long the console's pages take to open.

The cluster is a fake API server, so no network latency is included.
"""

import contextlib
import statistics
import tempfile
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from playwright.sync_api import Page

from benchmarks import cluster
from benchmarks.harness import ROOT, Row, Skipped, time_call
from cclh.api.diagnosis import Diagnosis
from cclh.diagnosis.engine import diagnose_snapshot
from cclh.snapshot.serialization import read_snapshot, write_snapshot
from tests.support import console
from tests.support.user_cluster import UserCluster

INCIDENT_COUNT, NAMESPACE_COUNT, POD_COUNT = 2000, 200, 1000
_EXAMPLE = ROOT / "examples" / "out-of-memory"
_REPEATS = 5


def measure_rows() -> Iterator[Row]:
    if not console.CHROMIUM:
        raise Skipped("needs chromium on PATH")
    with tempfile.TemporaryDirectory() as temporary_directory, console.open_page() as page:
        directory = Path(temporary_directory)
        write_snapshot(cluster.make_snapshot(cluster.Shape(POD_COUNT)), directory / "large")
        yield from _measure_cluster(page, directory)
        yield from _measure_directory(page, directory)


def _measure_cluster(page: Page, directory: Path) -> Iterator[Row]:
    with contextlib.closing(UserCluster()) as server:
        diagnosis = _diagnose_directory(_EXAMPLE)
        for index in range(INCIDENT_COUNT - 1):
            time = server.clock() - timedelta(minutes=index)
            server.create_incident(f"a{index}", diagnosis, f"n{index % NAMESPACE_COUNT}", time=time)
        archive, large_diagnosis = (
            function(directory / "large")
            for function in (console.archive_snapshot, _diagnose_directory)
        )
        # It is old, so that the list does not prefetch it.
        server.create_incident("large", large_diagnosis, archive=archive, time=time)
        kubeconfig = server.write_kubeconfig(directory / "kubeconfig")
        server.watch_seconds = 2
        with console.run_console_command("--kubeconfig", str(kubeconfig)) as url:
            launch_seconds = _measure_load(page, url, ".row")
            yield Row("Console: from the printed URL to the list", "", f"{launch_seconds:.2f} s")
            yield _measure_page(f"list of {INCIDENT_COUNT:,} incidents", page, url, ".row")
            url += "incidents/shop/large"
            summary_seconds = _measure_load(page, url, "h1")
            _, chart_seconds = time_call(page.locator(".u-over").first.wait_for)
            yield Row(
                f"Console: first visit to an RCAIncident of {POD_COUNT:,} pods",
                "1 s",
                f"{summary_seconds:.2f} s; its snapshot and charts {chart_seconds:.1f} s later",
                summary_seconds < 1,
            )
            yield _measure_page("later visits, with charts", page, url, ".u-over")


def _measure_directory(page: Page, directory: Path) -> Iterator[Row]:
    with console.run_console_command(str(directory / "large")) as url:
        console.wait_for_text(f"{url}incidents/large", "data-loaded")
        title = f"diagnosed snapshot of {POD_COUNT:,} pods, with charts"
        yield _measure_page(title, page, f"{url}incidents/large", ".u-over")
    (directory / "many").mkdir()
    for index in range(INCIDENT_COUNT):
        (directory / "many" / f"case-{index}").symlink_to(_EXAMPLE)
    with console.run_console_command(str(directory / "many")) as url:
        console.wait_for_text(url, "OOMKilled")
        title = f"list of {INCIDENT_COUNT:,} snapshots, while they are diagnosed"
        yield _measure_page(title, page, url, ".row")


def _diagnose_directory(directory: Path) -> Diagnosis:
    return diagnose_snapshot(read_snapshot(directory), console.load_shipped_model())


def _measure_page(title: str, page: Page, url: str, selector: str) -> Row:
    times = [_measure_load(page, url, selector) for _ in range(_REPEATS)]
    measured = f"{statistics.median(times):.2f} s, at worst {max(times):.2f} s"
    return Row(f"Console: {title}", "1 s", measured, max(times) < 1)


def _measure_load(page: Page, url: str, selector: str) -> float:
    """Return the seconds from the navigation to `url` until `selector` is visible."""

    def open_page() -> None:
        page.goto(url, wait_until="commit")
        page.locator(selector).first.wait_for()

    page.goto("about:blank")
    return time_call(open_page)[1]
