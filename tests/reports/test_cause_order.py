"""Every output leads with the summary, then the change, the error message and the next step."""

import pytest

from cclh.api.diagnosis import Suspect
from cclh.reports import rendering, terminal
from cclh.reports.sections import topology
from tests.support import incident_samples, report_samples

EXPECTED_ORDER = [
    "ran out of CPU",
    "limits.cpu 2 → 900m",
    "throttled in 99% of periods",
    "Raise the CPU limit.",
    "kubectl rollout undo deployment/cart",
    "cores",
]


@pytest.mark.parametrize("output", ["html", "markdown", "terminal", "slack"])
def test_output_leads_with_summary_change_message_and_next_step(outage, output, capsys):
    if output == "terminal":
        terminal.print_diagnosis(outage.diagnosis, "shop")
        text = " ".join(capsys.readouterr().out.split())
    elif output == "slack":
        text = incident_samples.format_slack_text(outage.diagnosis)
    else:
        text = rendering.render_report(outage.snapshot, outage.diagnosis, output)
    offsets = [text.index(part) for part in EXPECTED_ORDER]
    assert offsets == sorted(offsets)


def test_terminal_does_not_wrap_command(outage, capsys):
    suspect, command = outage.diagnosis.suspects[0].model_copy(deep=True), "kubectl get pods " * 9
    suspect.cause.command = command.strip()
    terminal.print_diagnosis(outage.replace_diagnosis(suspects=[suspect]).diagnosis, "shop")
    assert command.strip() in capsys.readouterr().out


def test_report_draws_workload_without_pods_as_down(outage):
    suspect = Suspect(name="api", kind="workload", probability=1, ready_pods=0, path=["api", "web"])
    outage = outage.replace_diagnosis(suspects=[suspect])
    graph = topology.build_topology(report_samples.make_context(outage))
    assert [group.name for group in graph.workloads if group.is_down] == ["api"]
    assert graph.calls["web", "api"]
    assert "down: no ready pod" in rendering.render_report(
        outage.snapshot, outage.diagnosis, "html"
    )
    assert "api (down)" in rendering.render_report(outage.snapshot, outage.diagnosis, "markdown")
