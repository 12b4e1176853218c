"""Tests of case planning and target selection."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from cclh.api import campaign
from cclh.api.campaign import CampaignFault, FaultIntensity
from cclh.operator.campaigns import fault_specs, planning, targets
from tests.support.fake_cluster import make_target


@given(
    st.sets(st.sampled_from(CampaignFault), min_size=1),
    st.sets(st.sampled_from(FaultIntensity), min_size=1),
    st.integers(1, 12),
    st.integers(1, 2),
    st.integers(1, 40),
)
def test_plan_cases_covers_all_combinations_with_balanced_prefixes(
    fault_types, intensities, pod_count, repeats, prefix_length
):
    spec = campaign.CampaignSpec(
        faults=fault_types, intensities=intensities, repeats=repeats, volume_path="/data"
    )
    pods = [make_target(f"web-{index}") for index in range(pod_count)]
    cases = [
        (case.fault, case.intensity, case.pod)
        for case in planning.plan_cases(spec, pods, "x")
        if case.fault
    ]
    assert Counter(cases) == {
        (fault, intensity, target.name): repeats
        for fault in fault_types
        for intensity in (intensities if fault in fault_specs.FAULT_MAGNITUDES else [None])
        for target in pods
    }
    counts_by_pod = [
        sum(case[2] == target.name for case in cases[:prefix_length]) for target in pods
    ]
    counts_by_fault = Counter(case[:2] for case in cases[:prefix_length]).values()
    assert (
        max(counts_by_pod) - min(counts_by_pod) <= 1 >= max(counts_by_fault) - min(counts_by_fault)
    )


def test_plan_cases_excludes_inapplicable_pods(cluster):
    cluster.api.kinds["pods"].clear()
    cluster.add_pod("bare-1", has_controller=False)
    cluster.add_pod("host-1", hostNetwork=True)
    cluster.add_pod("job-1", restartPolicy="Never")
    cluster.add_pod("operator-1")["metadata"]["labels"]["app.kubernetes.io/name"] = "cclh"
    spec = campaign.CampaignSpec(faults=["pod-kill", "network-loss", "disk"], volume_path="/data")
    cases = planning.plan_cases(spec, targets.list_targets(cluster, "shop", None), "x")
    assert {(case.pod, case.fault) for case in cases if case.fault} == {
        ("bare-1", "network-loss"),
        ("host-1", "pod-kill"),
    }


def test_default_spec_keeps_its_faults_and_stored_digest():
    spec = campaign.CampaignSpec()
    assert not any(fault.startswith(("http", "dns", "disk")) for fault in spec.faults)
    assert planning.hash_plan_fields(spec) == "1aa64f7f"  # as stored by 0.2.0
    for changes in ({"strategy": "Adaptive"}, {"http_port": 80}, {"http_path": "/api/*"}):
        assert planning.hash_plan_fields(campaign.CampaignSpec(**changes)) != "1aa64f7f"
