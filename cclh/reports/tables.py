"""Renders tables as one HTML or Markdown document with the report's style sheet."""

from collections.abc import Sequence

from cclh.reports import rendering

Table = tuple[str, list[str], list[list[str]]]  # title, headings, rows

_TEMPLATES = {"html": "tables.html.j2", "markdown": "tables.md.j2"}


def render_tables(title: str, tables: Sequence[Table], report_format: rendering.Format) -> str:
    """Return a document with the heading `title` and one section per entry of `tables`."""
    template = rendering.get_environment(report_format).get_template(_TEMPLATES[report_format])
    return template.render(title=title, tables=tables)
