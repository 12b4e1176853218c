"""Renders the report templates. Every interpolated string is masked and escaped."""

import functools
import html
import re
from collections.abc import Callable
from typing import Literal

import jinja2
import markupsafe

from cclh.api.diagnosis import Diagnosis
from cclh.api.enums import EntityKind
from cclh.features.signals.extraction import Signals
from cclh.reports import presentation
from cclh.reports.context import ReportContext
from cclh.reports.sections import log_changes, plots, provenance, timeline, topology, traces
from cclh.reports.svg import graph_layout, line_chart
from cclh.snapshot import tables
from cclh.utils import formatting, masking
from cclh.utils.text import sanitize_text

Format = Literal["html", "markdown"]

_TEMPLATES = {"html": "report.html.j2", "markdown": "report.md.j2"}
# Matches inline markup, GitHub's autolinks, mentions and emoji, and block markers.
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*\[\]|~$@#]|(?<![^\W_])_|_(?![^\W_])"
    r"|:(?=//|[a-z_]+:)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= |$)"
)


def render_report(
    snapshot: tables.Snapshot,
    diagnosis: Diagnosis,
    report_format: Format,
    title: str = "",
    signals: Signals | None = None,
) -> str:
    """Return the report of `diagnosis` with secrets masked. `title` names the incident.

    Passing the diagnosis's `signals` avoids normalizing the snapshot and building its hypergraph
    again.
    """
    template = get_environment(report_format).get_template(_TEMPLATES[report_format])
    return template.render(
        title=title, **build_sections(ReportContext(snapshot, diagnosis, signals))
    )


def build_sections(context: ReportContext) -> dict[str, object]:
    """Return the template variables of all sections."""
    coverage = provenance.summarize_coverage(context)
    source_names = [row.source.name for row in coverage]
    return {
        "context": context,
        "snapshot": context.snapshot,
        "diagnosis": context.diagnosis,
        "pod_count": context.snapshot.instances.filter(kind=EntityKind.POD).height,
        "suspect_plots": [
            (suspect, plots.build_suspect_plots(context, suspect))
            for suspect in context.explained_suspects
        ],
        "symptom_plots": plots.build_symptom_plots(context),
        "graph": topology.build_topology(context),
        "timeline": timeline.build_timeline(context),
        "log_changes": log_changes.find_log_changes(context),
        "traces": traces.select_example_traces(context),
        "coverage": coverage,
        "data_issues": presentation.select_data_issues(context.diagnosis, source_names),
        "queries": provenance.list_queries(context),
    }


@functools.cache
def get_environment(report_format: Format) -> jinja2.Environment:
    """Return the Jinja environment for `report_format`, in which undefined names are errors."""
    escape: Callable[[str], str] = (
        markupsafe.escape if report_format == "html" else _escape_markdown
    )

    def sanitize_value(value: object) -> object:
        if not isinstance(value, str) or isinstance(value, markupsafe.Markup):
            return value
        return escape(sanitize_text(value))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=report_format == "html",
        finalize=sanitize_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        line_chart=line_chart,
        graph_layout=graph_layout,
        layout_graph=graph_layout.layout_graph,
        format_clock_time=formatting.format_clock_time,
        format_count=formatting.format_count,
        format_duration=formatting.format_duration,
        format_onset_offset=formatting.format_onset_offset,
        format_timestamp=formatting.format_timestamp,
        format_probability=formatting.format_probability,
        format_source_state=presentation.format_source_state,
        format_failure=presentation.format_failure,
        format_reference=presentation.format_reference,
        list_cause_rows=presentation.list_cause_rows,
        describe_suspect=presentation.describe_suspect,
        select_listed_suspects=presentation.select_listed_suspects,
        select_primary_suspects=presentation.select_primary_suspects,
        get_entity_url=None,
        serialize_plot=None,
        VERDICT_LABELS=presentation.VERDICT_LABELS,
        SOURCE_STATE_LABELS=presentation.SOURCE_STATE_LABELS,
    )
    environment.filters.update(
        shorten=_truncate_text, code_block=_format_code_block, escape_mermaid=_escape_mermaid
    )
    return environment


def _truncate_text(text: str, length: int) -> str:
    """Truncate `text` to `length` characters, after masking: a truncated secret is undetectable."""
    text = masking.mask_text(text)
    return text if len(text) <= length else text[: length - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _escape_markdown(text: str) -> str:
    return html.escape(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", text.strip()), quote=False)


def _format_code_block(text: str) -> markupsafe.Markup:
    """Return `text` as an indented one-line Markdown code block, which its content cannot close."""
    return markupsafe.Markup("    " + sanitize_text(text))


def _escape_mermaid(text: str) -> markupsafe.Markup:
    """Escape `text` for a Mermaid label, with numeric entities for special characters."""
    escaped = re.sub(r"[^A-Za-z0-9 .-]", lambda match: f"#{ord(match[0])};", sanitize_text(text))
    return markupsafe.Markup(escaped)
