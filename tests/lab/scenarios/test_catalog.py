import subprocess

from cclh.api.causes import CauseReason
from lab.scenarios.application import load_manifests
from lab.scenarios.catalog import load_scenarios

SCENARIOS = load_scenarios().values()


def test_faults_cover_every_reason_that_needs_no_metrics_server():
    causes = [scenario.expected.cause for scenario in SCENARIOS if scenario.expected]
    covered_reasons = {CauseReason(cause.split("|")[0]) for cause in causes}
    assert set(CauseReason) - covered_reasons == {CauseReason.AUTOSCALER_AT_LIMIT}


def test_scripts_are_valid_bash():
    scripts = [
        script
        for scenario in SCENARIOS
        for script in (scenario.setup, scenario.inject, scenario.verify, scenario.revert)
    ]
    completed = subprocess.run(
        ["bash", "-n"], input="\n".join(scripts), capture_output=True, text=True
    )
    assert (completed.returncode, completed.stderr) == (0, "")


def test_first_component_of_each_scenario_has_the_only_ingress():
    for components in {scenario.components for scenario in SCENARIOS}:
        ingress_counts = [
            sum(manifest["kind"] == "Ingress" for manifest in load_manifests(component))
            for component in components
        ]
        assert ingress_counts == [1] + [0] * (len(components) - 1)
