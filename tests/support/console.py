"""Runs the console in this process or as a command, and drives it with Chromium."""

import asyncio
import contextlib
import functools
import shutil
import socket
import subprocess
import sys
import threading
import time
import zipfile
from io import BytesIO

import requests
from aiohttp import web
from playwright.sync_api import expect, sync_playwright

from cclh.clients.kubernetes.user_client import UserClient
from cclh.collectors.live.options import ConnectionOptions
from cclh.console.app import create_app
from cclh.console.pages.site import Site
from cclh.console.sources.cluster import ClusterSource
from cclh.console.sources.directory import DirectorySource
from cclh.console.workspaces import WorkspaceStore
from tests.support.servers import ScriptedServer, run_server

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
TOKEN = "5f1c9e0ab3d74c26a8e07b9d41f3c652"
TIMEOUT_SECONDS = 60


@functools.cache
def load_shipped_model():
    from cclh.model.serialization import load_model

    return load_model()


def archive_snapshot(directory):
    """Return the snapshot in `directory` as the operator serves it."""
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in directory.iterdir():
            archive.write(path, f"snapshot/{path.name}")
    return content.getvalue()


def serve_directory(directory, launch_code=None):
    store = WorkspaceStore(load_shipped_model)
    return _serve_site(Site(DirectorySource(directory, store), store, TOKEN), launch_code)


def serve_cluster(kubeconfig):
    store = WorkspaceStore(load_shipped_model)
    source = ClusterSource(UserClient(kubeconfig), ConnectionOptions(kubeconfig=kubeconfig), store)
    return _serve_site(Site(source, store, TOKEN))


@contextlib.contextmanager
def _serve_site(site, launch_code=None):
    """Yield the console's URL, which ends with a slash."""
    is_finished = threading.Event()

    async def serve_until_finished(listener):
        runner = web.AppRunner(create_app(site, launch_code), shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await asyncio.to_thread(is_finished.wait)
        await runner.cleanup()

    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.closing(site.source):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{TOKEN}/"
        thread = threading.Thread(target=asyncio.run, args=(serve_until_finished(listener),))
        thread.start()
        try:
            yield url
        finally:
            is_finished.set()
            thread.join()


@contextlib.contextmanager
def run_console_command(*arguments):
    """Run `cclh ui` with `arguments`, and yield the URL that it prints first."""
    command = [sys.executable, "-c", "from cclh.cli.main import main; main()", "ui", "--no-browser"]
    with subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
    assert process.returncode == 0


@contextlib.contextmanager
def open_page(**context_options):
    """Yield a Chromium page. A script error or a violation of the security policy fails."""
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )
        page, errors = browser.new_page(**context_options), []
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        page.on("pageerror", errors.append)
        page.on(
            "console", lambda line: "Content Security" in line.text and errors.append(line.text)
        )
        yield page
        browser.close()
    assert not errors


def wait_for_text(url, text, is_present=True):
    """Request `url` until its body contains `text`, or no longer does, and return the body."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (text in (body := requests.get(url).text)) != is_present:
        assert time.monotonic() < deadline, body
        time.sleep(0.02)
    return body


def inspect_confirm_and_download(page, culprit, other_workload):
    """From an incident's page, inspect `other_workload`, confirm `culprit`, return the report."""
    page.locator(f".graph a[href='?entity={other_workload}']").click()
    panel = page.locator("#entity")
    expect(panel.get_by_role("heading", name=other_workload, exact=True)).to_be_focused()
    expect(panel).to_contain_text("Why it was not blamed")
    page.keyboard.press("Escape")
    expect(panel).to_be_hidden()

    page.get_by_role("button", name="Confirm", exact=True).click()
    expect(page.locator(".review")).to_contain_text(f"Cause confirmed {culprit}")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download report").click()
    return download.value.path().read_text("utf-8")


def submit_from_other_origin(page, action_url):
    """Submit a form to `action_url` from a page on another port, and return the response status."""
    form = f'<form method="post" action="{action_url}"><button name="culprit" value="nginx">'
    with run_server(ScriptedServer(lambda call: f"<!DOCTYPE html>{form}")) as server:
        page.goto(server.url)
        with page.expect_response(action_url) as response:
            page.get_by_role("button").click()
    return response.value.status
