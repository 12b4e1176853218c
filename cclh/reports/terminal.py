"""Prints a diagnosis to the terminal.

All output is built as `rich.text.Text`, so that rich never interprets it as markup.
"""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.text import Text

from cclh.api.diagnosis import Diagnosis, Suspect, Verdict
from cclh.reports import presentation
from cclh.snapshot import tables
from cclh.utils.formatting import format_probability, format_timestamp
from cclh.utils.text import sanitize_text

_VERDICT_COLORS = {
    Verdict.CULPRIT_FOUND: "red",
    Verdict.NO_ANOMALY: "green",
    Verdict.INCONCLUSIVE: "yellow",
    Verdict.INSUFFICIENT_DATA: "yellow",
}
# Widths in characters; guesses.
_BAR_WIDTH = 10
_MIN_TEXT_WIDTH = 20


def print_diagnosis(
    diagnosis: Diagnosis, title: str, sources: Iterable[tables.Source] = ()
) -> None:
    """Print the summary, causes and suspects of `diagnosis`, then the incomplete `sources`."""
    console = Console()
    color = _VERDICT_COLORS[diagnosis.verdict]
    verdict = presentation.VERDICT_LABELS[diagnosis.verdict]
    console.print(Text.assemble((verdict, f"bold {color}"), "  ", _make_text(title, "dim")))
    for line in _wrap_text(console, _make_text(diagnosis.summary, "bold"), console.width):
        console.print(line)
    primary_suspects = presentation.select_primary_suspects(diagnosis)
    for suspect in primary_suspects:
        if (cause_rows := presentation.list_cause_rows(suspect)) and len(primary_suspects) > 1:
            console.print(_make_text(f"{suspect.name}:"))
        _print_rows(console, (row[:2] for row in cause_rows))
    prefix = f"Onset {format_timestamp(diagnosis.onset)}, model" if diagnosis.onset else "Model"
    console.print(_make_text(f"{prefix} {diagnosis.model}", "dim"))

    explained_suspects, is_after_rows = presentation.select_explained_suspects(diagnosis), True
    for rank, suspect in enumerate(presentation.select_listed_suspects(diagnosis), 1):
        is_explained = suspect in explained_suspects
        if is_explained or is_after_rows:
            console.print()
        console.print(_format_heading(rank, suspect, color))
        if is_explained and suspect not in primary_suspects:
            _print_rows(console, (row[:2] for row in presentation.list_cause_rows(suspect)))
        if is_explained:
            _print_rows(console, _list_evidence_rows(suspect))
        is_after_rows = is_explained

    incomplete_sources = [
        source for source in sources if source.state is not tables.SourceState.COMPLETE
    ]
    rows = [
        (source.name, presentation.format_source_state(source)) for source in incomplete_sources
    ]
    issues = presentation.select_data_issues(
        diagnosis, [source.name for source in incomplete_sources]
    )
    if rows := rows + [(issue.source, issue.message) for issue in issues]:
        console.print()
        console.print(Text("Missing data", "bold yellow"))
        _print_rows(console, rows)
    console.print()


def _format_heading(rank: int, suspect: Suspect, color: str) -> Text:
    """Return the line with the rank, probability bar, name and failure type of `suspect`."""
    filled_width = round(suspect.probability * _BAR_WIDTH)
    return Text.assemble(
        f"{rank}. ",
        ("#" * filled_width, color),
        ("." * (_BAR_WIDTH - filled_width), "dim"),
        f" {format_probability(suspect.probability):>4}  ",
        _make_text(suspect.name, "bold"),
        _make_text(f"  {presentation.format_failure(suspect)}".rstrip(), color),
        _make_text(f"  ({presentation.describe_suspect(suspect)})", "dim"),
    )


def _list_evidence_rows(suspect: Suspect) -> list[tuple[str, str]]:
    """Return (label, text) rows for the evidence and the propagation path of `suspect`."""
    rows: list[tuple[str, str]] = [(item.source, item.message) for item in suspect.evidence]
    if len(suspect.path) > 1:
        rows.append(("path", " -> ".join(suspect.path)))
    return rows


def _print_rows(console: Console, rows: Iterable[tuple[str, str]]) -> None:
    """Print (label, text) `rows` in two columns, with the text wrapped."""
    for label, text in rows:
        margin = _make_text(f"   {label:<8} ", "cyan")
        if label == presentation.COMMAND_LABEL:  # a wrapped command could not be pasted
            console.print(Text.assemble(margin, _make_text(text)), soft_wrap=True)
            continue
        for line in _wrap_text(console, _make_text(text), console.width - len(margin)):
            console.print(Text.assemble(margin, line))
            margin = Text(" " * len(margin))


def _wrap_text(console: Console, text: Text, width: int) -> Iterator[Text]:
    """Yield the lines of `text` wrapped to `width`, without trailing spaces."""
    for line in text.wrap(console, max(width, _MIN_TEXT_WIDTH)):
        line.rstrip()
        yield line


def _make_text(text: str, style: str = "") -> Text:
    return Text(sanitize_text(text), style)
