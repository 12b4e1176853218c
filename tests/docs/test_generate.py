"""Checks docs/generate.py, and that the pages that it generates are up to date."""

import re

import pytest

from docs.generate import ROOT, parse_value_comments, render_pages


@pytest.fixture(scope="module")
def pages():
    return render_pages()


@pytest.mark.parametrize("name", ["crds", "values", "cli"])
def test_generated_page_matches_its_source(pages, name):
    path = ROOT / f"docs/reference/{name}.md"
    assert path.read_text("utf-8") == pages[path], "run `make generate`"


@pytest.mark.parametrize(
    ("name", "row_pattern"),
    [
        ("crds", r"`intervalSeconds` \| integer \(≥ 5, ≤ 60\)"),
        ("crds", r"`suspects\[\]\.evidence\[\]\.signal` \| string"),
        ("values", r"`storage\.volume\.size` \| string \| `\"5Gi\"` \| Requested size"),
        ("values", r"`backends\.window\.stepSeconds` \| integer .* \| `15`"),
        ("values", r"`notifications\[\]\.format` \| `slack` or `generic`"),
        ("cli", r"`-o, --output <text\\\|json>`"),
    ],
)
def test_generated_page_contains_expected_row(pages, name, row_pattern):
    assert re.search(rf"^\| {row_pattern}", pages[ROOT / f"docs/reference/{name}.md"], re.MULTILINE)


def test_cli_page_includes_subcommands_and_plugin_commands(pages):
    lines = pages[ROOT / "docs/reference/cli.md"].splitlines()
    assert {"## cclh pubsub run", "## kubectl rca report", "## kubectl rca snapshot"} <= set(lines)


def test_parse_value_comments_returns_comments_by_path():
    text = """\
# Not a description.
storage:
  volume:
    # -- First line,
    # second line.
    size: 5Gi
    undocumented: 1
  # -- The type.
  type: volume
# -- The workers.
workers: 2
"""
    assert parse_value_comments(text) == {
        "storage.volume.size": "First line, second line.",
        "storage.type": "The type.",
        "workers": "The workers.",
    }
