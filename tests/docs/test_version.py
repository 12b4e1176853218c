"""The package, the chart and the docs state the same version."""

import re
import tomllib

import yaml

from tests.docs.examples import ROOT, list_blocks

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]


def test_chart_has_package_version():
    chart = yaml.safe_load((ROOT / "charts" / "cclh" / "Chart.yaml").read_text("utf-8"))
    assert chart["version"] == chart["appVersion"] == VERSION


def test_documented_image_tags_equal_package_version():
    commands = "".join(block.text for block in list_blocks("sh"))
    assert set(re.findall(r"/cclh:(\d[\d.]*)", commands)) == {VERSION}


def test_latest_changelog_release_is_package_version():
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert re.findall(r"^## (\d.*)", changelog, re.MULTILINE)[0] == VERSION
