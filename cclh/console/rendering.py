"""Renders the console's templates, with the report's macros, masking and escaping."""

import functools
from datetime import datetime
from urllib.parse import urlencode

import jinja2
import markupsafe
from jinja2.utils import htmlsafe_json_dumps

from cclh.api.meta import get_current_time
from cclh.console.sources import records
from cclh.reports import presentation, rendering
from cclh.reports.context import ReportContext
from cclh.reports.sections.plots import Plot
from cclh.utils import formatting
from cclh.utils.text import sanitize_text

STATE_LABELS: dict[str, str] = {
    **{str(verdict): label for verdict, label in presentation.VERDICT_LABELS.items()},
    records.Phase.PENDING: "In progress",
    records.Phase.FAILED: "Failed",
    records.Phase.SUSPENDED: "Suspended",
}
# The names of the formatters in charts.js.
_UNITS: dict[object, str] = {
    formatting.format_duration: "duration",
    formatting.format_percentage: "percentage",
}
_AGE_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def render_template(template_name: str, **variables: object) -> str:
    return _get_environment().get_template(template_name).render(variables)


def render_sections(context: ReportContext) -> str:
    """Render the sections of an incident's page that need its snapshot."""
    return render_template("incident_sections.html.j2", **rendering.build_sections(context))


def mark_url(url: str) -> markupsafe.Markup:
    """Escape the percent-encoded `url` for an attribute. Masking would corrupt its token."""
    return markupsafe.escape(url)


def format_age(time: datetime) -> str:
    """Format the time since `time` in its largest whole unit: `3 h ago`."""
    seconds = (get_current_time() - time).total_seconds()
    ages = (f"{seconds // size:.0f} {unit} ago" for size, unit in _AGE_UNITS if seconds >= size)
    return next(ages, "just now")


def _serialize_plot(plot: Plot, context: ReportContext) -> markupsafe.Markup:
    """Return `plot` as JSON for a single-quoted attribute. Times are Unix seconds."""
    start, end = context.snapshot.start.timestamp(), context.snapshot.end.timestamp()
    lines = zip(plot.line_names, (*plot.lines, *plot.sibling_lines), strict=True)
    return htmlsafe_json_dumps(
        {
            "start": start,
            "end": end,
            "onset": context.onset and context.onset.timestamp(),
            "unit": _UNITS.get(plot.format_value, "number"),
            "lines": [
                {
                    "name": sanitize_text(name),
                    "isSibling": index >= len(plot.lines),
                    "times": [round(start + x * (end - start), 3) for x, _ in line],
                    "values": [float(f"{y:.5g}") for _, y in line],
                }
                for index, (name, line) in enumerate(lines)
            ],
        },
        separators=(",", ":"),
    )


@functools.cache
def _get_environment() -> jinja2.Environment:
    report_environment = rendering.get_environment("html")
    loaders = [jinja2.PackageLoader(__package__), jinja2.PackageLoader(rendering.__package__)]
    environment = report_environment.overlay(loader=jinja2.ChoiceLoader(loaders), auto_reload=False)
    # An overlay shares the dictionary of its parent, whose reports must not get these links.
    environment.globals = {
        **report_environment.globals,
        "get_entity_url": lambda name: mark_url(f"?{urlencode({'entity': name})}"),
        "serialize_plot": _serialize_plot,
        "format_age": format_age,
        "format_percentage": formatting.format_percentage,
        "is_corrected": records.is_corrected,
        "STATE_LABELS": STATE_LABELS,
    }
    return environment
