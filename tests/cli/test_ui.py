import asyncio
import re
import socket
import webbrowser
from queue import Queue
from urllib.parse import urlsplit

import pytest
from aiohttp.test_utils import TestClient, TestServer
from typer.testing import CliRunner

from cclh.cli.main import app
from cclh.errors import InputError


def run_ui(*arguments):
    return CliRunner().invoke(app, ["ui", *map(str, arguments)], catch_exceptions=False).stdout


def test_each_launch_prints_new_url_and_opens_browser_unless_disabled(tmp_path, monkeypatch):
    opened_urls = Queue()
    monkeypatch.setattr(webbrowser, "open", opened_urls.put)
    monkeypatch.setattr("aiohttp.web.run_app", lambda *_, **__: None)
    urls = [run_ui(tmp_path, *flags).strip() for flags in (["--no-browser"], [])]
    tokens = {re.fullmatch(r"http://127\.0\.0\.1:\d+/([0-9a-f]{32})/", url)[1] for url in urls}
    assert len(tokens) == 2
    assert urlsplit(urls[1]).path.strip("/") not in opened_urls.get(timeout=10)
    assert opened_urls.empty()


def test_url_of_browser_redirects_once_to_printed_url(tmp_path, monkeypatch):
    opened_urls, responses = Queue(), []

    async def request_twice(application):
        async with TestClient(TestServer(application)) as client:
            path = urlsplit(opened_urls.get(timeout=10)).path
            for _ in range(2):
                response = await client.get(path, allow_redirects=False)
                responses.append((response.status, response.headers.get("Location")))

    monkeypatch.setattr(webbrowser, "open", opened_urls.put)
    monkeypatch.setattr(
        "aiohttp.web.run_app", lambda application, **_: asyncio.run(request_twice(application))
    )
    printed_path = urlsplit(run_ui(tmp_path).strip()).path
    assert responses == [(303, printed_path), (403, None)]


def test_invalid_arguments_name_their_cause(tmp_path):
    (tmp_path / "pods.json").touch()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for arguments, expected_message in (
            ([tmp_path / "absent"], "is not a directory$"),
            ([tmp_path / "pods.json"], "cclh import"),
            ([tmp_path, "-n", "shop"], "do not go with a directory"),
            ([tmp_path, "--model", tmp_path / "absent"], "no such file"),
            ([tmp_path, "--port", listener.getsockname()[1]], "cannot listen on --port"),
            (["-n", "a,B"], "'B' is not the name of a namespace"),
        ):
            with pytest.raises(InputError, match=expected_message):
                run_ui(*arguments)
