"""The exchange of the browser's single-use code for the URL with the token."""

import re

import pytest
import requests

from cclh.console.launch import CODE_LIFETIME_SECONDS, LaunchCode
from tests.support import console


def test_code_works_once_and_printed_url_works_repeatedly(tmp_path):
    with console.serve_directory(tmp_path, LaunchCode("valid")) as url:
        prefix = url.replace(console.TOKEN, "launch")
        rejected_responses = [
            requests.get(f"{prefix}wrong/"),
            requests.get(f"{prefix}%C3%A9/"),
            requests.get(f"{prefix}valid/", headers={"Host": "example.com"}),
            requests.head(f"{prefix}valid/"),
            requests.get(f"{prefix}valid/static/absent.css"),
            requests.get(f"{prefix}incidents/a"),
        ]
        assert requests.get(f"{prefix}valid/?namespace=shop").url == f"{url}?namespace=shop"
        second_response = requests.get(f"{prefix}valid/")
        for response in (*rejected_responses, second_response):
            assert not response.ok
            assert console.TOKEN not in f"{response.url} {response.headers} {response.text}"
        assert "<code>cclh ui</code> printed" in second_response.text
        paths = re.findall(r'"(static/[^"]+)"', second_response.text)
        assert {requests.get(f"{prefix}valid/{path}").status_code for path in paths} == {200}
        assert [requests.get(url).status_code for _ in range(2)] == [200, 200]


@pytest.mark.parametrize(
    ("age", "is_valid"), [(CODE_LIFETIME_SECONDS, True), (CODE_LIFETIME_SECONDS + 1, False)]
)
def test_code_expires(age, is_valid):
    code = LaunchCode("valid", clock=iter([0, age]).__next__)
    assert code.redeem_value("valid") == is_valid
