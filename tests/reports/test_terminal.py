"""Tests the terminal output of a diagnosis."""

from datetime import UTC, datetime

from cclh.api.diagnosis import Diagnosis, Evidence, Suspect
from cclh.reports import terminal
from cclh.snapshot import tables


def make_diagnosis(verdict="CulpritFound", text="cpu rose from 0.1 to 0.9", name="cart-1"):
    def make_suspect(name, probability, message):
        evidence = Evidence(source="metrics", signal="cpu", entity=name, message=message)
        return Suspect(
            name=name,
            kind="pod",
            workload="cart",
            probability=probability,
            failure_type="cpu",
            evidence=[evidence],
            path=[name, "cart", "web"],
        )

    return Diagnosis(
        verdict=verdict,
        summary="The summary.",
        onset=datetime(2027, 1, 2, 3, 4, 30, tzinfo=UTC),
        suspects=[make_suspect(name, 0.93, text), make_suspect("cart-2", 0.002, "small change")],
        model="shipped",
    )


def test_print_diagnosis_shows_verdict_suspects_evidence_and_missing_sources(capsys):
    sources = [
        tables.Source(name="metrics", state="Complete"),
        tables.Source(name="traces", state="Unavailable", message="connection refused"),
    ]
    terminal.print_diagnosis(make_diagnosis(), "shop", sources)
    assert capsys.readouterr().out.strip().splitlines() == [
        "Culprit found  shop",
        "The summary.",
        "Onset 2027-01-02 03:04:30 UTC, model shipped",
        "",
        "1. #########.  93%  cart-1  cpu  (pod of cart)",
        "   metrics  cpu rose from 0.1 to 0.9",
        "   path     cart-1 -> cart -> web",
        "",
        "2. ..........  <1%  cart-2  cpu  (pod of cart)",
        "",
        "Missing data",
        "   traces   unavailable: connection refused",
    ]


def test_print_diagnosis_omits_suspects_for_no_anomaly(capsys):
    terminal.print_diagnosis(make_diagnosis("NoAnomaly"), "shop")
    output = capsys.readouterr().out
    assert "No anomaly" in output
    assert "cart" not in output


def test_print_diagnosis_escapes_markup_and_masks_secrets(capsys):
    markup = "[red]:fire:[/x]\x1b[2J\x9b\r"
    source = tables.Source(name="logs", state="Partial", message=markup)
    terminal.print_diagnosis(
        make_diagnosis(text=f"{markup} token=PLANTED", name=markup), markup, [source]
    )
    output = capsys.readouterr().out
    assert output.count(r"[red]:fire:[/x]\x1b[2J\x9b\r") >= 4
    assert not {"\x1b", "\x9b", "\r"} & set(output)
    assert "PLANTED" not in output
