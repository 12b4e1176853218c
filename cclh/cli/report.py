"""`cclh report`: writes the diagnosis of a snapshot as a self-contained file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cclh.cli import common
from cclh.errors import InputError
from cclh.utils.text import sanitize_text

if TYPE_CHECKING:
    from cclh.reports.rendering import Format

_FORMAT_BY_SUFFIX: dict[str, Format] = {
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".markdown": "markdown",
}


def write_report(
    snapshot: Annotated[Path, typer.Argument(metavar="SNAPSHOT", help="Snapshot directory.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Output file, ending in .html or .md.")],
    model: common.ModelFile = None,
    error_catalog: common.ErrorCatalogFile = None,
    symptom: common.Symptom = None,
) -> None:
    """Write a snapshot's diagnosis as one HTML or Markdown file."""
    from cclh.cli import model_loading
    from cclh.diagnosis.error_messages.catalog import load_catalog
    from cclh.snapshot.masking import attach_symptom
    from cclh.snapshot.serialization import read_snapshot

    report_format, catalog = get_report_format(out), load_catalog(error_catalog)
    given_symptom = common.parse_symptom(symptom)
    loaded_model, (analysis,) = model_loading.load_model_and_analyze(
        model, iter([attach_symptom(read_snapshot(snapshot), given_symptom)])
    )

    from cclh.diagnosis import engine
    from cclh.reports import rendering

    diagnosis, signals = engine.diagnose_analysis(analysis, loaded_model, catalog), analysis.signals
    document = rendering.render_report(
        signals.snapshot, diagnosis, report_format, snapshot.resolve().name, signals
    )
    save_report(document.encode(), out)
    print(sanitize_text(diagnosis.summary))


def get_report_format(out: Path, option: str = "--out") -> Format:
    """Return the report format for the suffix of `out`. Raises `InputError` if it has none."""
    if out.suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise InputError(f"{option} {out} must end in .html or .md, which chooses the format")
    return _FORMAT_BY_SUFFIX[out.suffix.lower()]


def save_report(content: bytes, out: Path) -> None:
    """Write `content` to `out`, creating its parent directories, and print the path."""
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(content)
    print(sanitize_text(f"Wrote {out}"))
