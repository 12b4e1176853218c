"""Tests of the RCACampaign reconciler against a fake cluster."""

import contextlib
import itertools
from datetime import timedelta

import pytest

from cclh import errors
from cclh.api import campaign, meta
from cclh.clients.kubernetes import resource_client
from cclh.operator.campaigns import alert_suppression
from cclh.snapshot import tables
from cclh.storage import dataset_keys, snapshot_store
from tests.support.fake_cluster import CAMPAIGNS, TIMINGS
from tests.support.incident_helpers import SimulatedCrash

HEALTHY = (None, None)
CAMPAIGN_KEY = meta.NamespacedName("shop", "drill")


def run_until_mid_fault(cluster, **spec):
    cluster.create_campaign(**spec)
    cluster.run_operator(until=cluster.list_active_faults)
    cluster.run_operator(5)


def raise_backend_error(*_):
    raise errors.BackendError("backend unavailable")


def test_campaign_injects_faults_sequentially_and_stores_healthy_windows(cluster):
    faults = ["cpu", "network-delay", "pod-kill"]
    cluster.create_campaign(selector="app=cart", faults=faults, healthyEvery=3)
    cluster.run_operator()

    assert (cluster.get_ready_condition().reason, cluster.get_status().progress) == (
        "Completed",
        "8/8",
    )
    assert cluster.get_status().time_left is None
    stored = cluster.list_stored_labels()
    assert stored[0] == stored[4] == HEALTHY
    assert [pod for pod, _ in stored if pod] == [fault.pod for fault in cluster.faults]
    assert sorted(fault for _, fault in stored if fault) == sorted(2 * faults)
    assert len(set(stored)) == 7
    for earlier, later in itertools.pairwise(cluster.faults):
        assert later.start - earlier.end >= timedelta(seconds=25)
    assert cluster.list_chaos_objects() == []


def test_label_uses_recorded_times_of_late_injection(cluster):
    cluster.create_campaign()
    cluster.can_inject = False
    cluster.run_operator(until=cluster.list_chaos_objects)
    cluster.run_operator(5)
    cluster.can_inject = True
    cluster.run_operator()

    (fault,), case = cluster.faults, cluster.get_status().cases[1]
    snapshot = cluster.snapshots.load_snapshot(
        cluster.snapshots.list_cases(dataset_keys.get_dataset_prefix(*CAMPAIGN_KEY))[1].case
    )
    assert (case.applied_at, case.recovered_at) == (fault.start, fault.end)
    assert (snapshot.onset, snapshot.end) == (fault.start, fault.end)
    assert fault.end - fault.start == timedelta(seconds=15)


def test_fault_without_effect_is_retried_at_higher_intensity(cluster):
    cluster.is_visible = lambda fault: fault.spec["stressors"]["cpu"]["load"] >= 20
    cluster.create_campaign(intensities=["low"])
    cluster.run_operator()
    assert [fault.spec["stressors"]["cpu"]["load"] for fault in cluster.faults] == [10, 20]
    assert cluster.list_stored_labels() == [HEALTHY, ("web-1", "cpu")]
    assert cluster.get_status().cases[1].intensity == "medium"


@pytest.mark.parametrize(
    ("spec", "is_visible", "injection_count", "note"),
    [
        ({}, False, 2, "no effect measured"),
        ({"maxIntensity": "medium"}, False, 1, "no effect measured"),
        ({"requireImpact": True}, True, 2, "no request was affected"),
    ],
)
def test_fault_without_effect_at_max_intensity_is_skipped(
    cluster, spec, is_visible, injection_count, note
):
    cluster.is_visible = lambda fault: is_visible
    cluster.create_campaign(**spec)
    cluster.run_operator()
    assert (len(cluster.faults), cluster.list_stored_labels()) == (injection_count, [HEALTHY])
    assert (cluster.get_status().set_aside, cluster.get_status().cases[1].note) == (1, note)


def test_failed_injection_is_skipped_with_error_message(cluster):
    cluster.can_inject = False
    cluster.create_campaign()
    cluster.run_operator()
    assert (
        cluster.get_status().cases[1].note
        == "Chaos Mesh did not inject the fault: the daemon is down"
    )
    assert (cluster.list_stored_labels(), cluster.list_chaos_objects()) == ([HEALTHY], [])


def test_campaign_waits_while_unrelated_failures_recur(cluster):
    cluster.create_campaign()
    for _ in range(6):
        cluster.events.append({"time": cluster.clock(), "entity": "cart-1", "reason": "OOMKilled"})
        cluster.run_operator(20)
    assert (cluster.list_stored_labels(), cluster.faults) == ([], [])
    assert "cart-1 had the event OOMKilled" in cluster.get_status().cases[0].note
    cluster.run_operator()
    assert cluster.list_stored_labels() == [HEALTHY, ("web-1", "cpu")]


def test_case_is_skipped_after_max_attempts(cluster):
    cluster.count_abort_series = lambda: cluster.list_active_faults() and raise_backend_error()
    cluster.create_campaign(abortQuery="errors > 0")
    cluster.run_operator()
    assert (len(cluster.faults), cluster.get_status().cases[1].state) == (6, "SetAside")


def test_intensity_is_not_increased_while_source_is_unavailable(cluster):
    run_until_mid_fault(cluster)
    cluster.is_visible = lambda fault: False
    cluster.sources = [tables.Source(name="traces", state="Unavailable", message="Jaeger is down")]
    cluster.run_operator(100)
    assert (cluster.get_ready_condition().message, len(cluster.faults)) == ("Jaeger is down", 1)


def test_next_baseline_starts_after_symptom_recovers(cluster):
    cluster.symptom_lag = timedelta(seconds=40)
    cluster.create_campaign(repeats=2)
    cluster.run_operator()
    first, second = cluster.faults
    assert second.start - first.end > cluster.symptom_lag + timedelta(seconds=20)


@pytest.mark.parametrize("cause", ["is still elevated", "pods are ready", "has not finalized"])
def test_campaign_stalls_when_pod_does_not_recover(cluster, cause):
    run_until_mid_fault(cluster, repeats=2)
    cluster.symptom_lag = timedelta(hours=cause == "is still elevated")
    cluster.can_recover = cause != "has not finalized"
    cluster.set_ready("web-1", cause != "pods are ready")
    cluster.run_operator()
    cluster.run_operator(100)
    assert (cluster.get_ready_condition().reason, len(cluster.faults)) == ("NotRecovered", 1)
    assert cause in cluster.get_ready_condition().message


def test_campaign_waits_for_unready_pod(cluster):
    cluster.set_ready("cart-2", False)
    cluster.create_campaign(selector="app=cart")
    cluster.run_operator(100)
    assert (cluster.get_ready_condition().message, cluster.faults) == (
        "The pod cart-2 is not ready.",
        [],
    )


def test_cases_of_deleted_workload_are_skipped(cluster):
    cluster.create_campaign()
    cluster.run_operator(5)
    del cluster.api.kinds["pods"]["shop", "web-1"]
    cluster.run_operator()
    assert (cluster.get_status().set_aside, cluster.faults) == (1, [])


def test_dry_run_predicts_cases_and_duration(cluster):
    timings = {"baselineSeconds": 60, "faultSeconds": 30, "settleSeconds": 30}
    cluster.create_campaign(
        selector="app=cart", faults=["cpu", "memory"], timings=timings, dryRun=True
    )
    cluster.run_operator(100)
    plan = cluster.get_status().cases
    assert cluster.get_ready_condition().message == (
        "4 faults on 2 pods and 1 healthy windows would take at least 9m. It could start."
    )
    assert (cluster.faults, cluster.list_stored_labels()) == ([], [])

    started_at = cluster.clock()
    cluster.edit_campaign(dryRun=False)
    cluster.run_operator()
    assert cluster.list_stored_labels() == [(case.pod, case.fault) for case in plan]
    assert cluster.clock() - started_at == pytest.approx(timedelta(minutes=9), rel=0.05)


def remove_opt_in(cluster):
    cluster.api.kinds["namespaces"]["", "shop"]["metadata"]["labels"] = {
        campaign.OPT_IN_LABEL: "disabled"
    }


@pytest.mark.parametrize(
    ("block_campaign", "reason"),
    [
        (lambda cluster: cluster.restart_operator(campaigns={}), "Disabled"),
        (lambda cluster: cluster.restart_operator(is_storage_durable=False), "NoDurableStorage"),
        (remove_opt_in, "NotOptedIn"),
        (lambda cluster: cluster.edit_campaign(selector="app=wbe"), "NoTargets"),
        (
            lambda cluster: cluster.edit_campaign(selector=None, faults=None, repeats=50),
            "TooManyCases",
        ),
        (lambda cluster: cluster.post_error_statuses.update(stresschaos=404), "ChaosMeshMissing"),
        (lambda cluster: cluster.post_error_statuses.update(stresschaos=403), "FaultRefused"),
    ],
)
def test_unmet_precondition_stalls_campaign_with_reason(cluster, block_campaign, reason):
    cluster.create_campaign()
    block_campaign(cluster)
    cluster.run_operator(100)
    assert cluster.get_status().get_condition("Stalled").reason == reason
    assert (cluster.faults, cluster.list_stored_labels()) == ([], [])
    assert [event["reason"] for event in cluster.api.events] == [reason]


def test_dry_run_reports_unmet_precondition(cluster):
    remove_opt_in(cluster)
    cluster.create_campaign(dryRun=True)
    cluster.run_operator(5)
    assert (
        "could not start now: The namespace lacks the label"
        in cluster.get_ready_condition().message
    )


def test_campaign_rejects_reserved_dataset_name(cluster):
    cluster.create_campaign("incidents")
    cluster.run_operator(names=["incidents"])
    assert "rename" in cluster.get_ready_condition("incidents").message


@pytest.mark.parametrize(
    ("stop_campaign", "reason"),
    [
        (lambda cluster: cluster.edit_campaign(suspend=True), "Suspended"),
        (lambda cluster: cluster.edit_campaign(dryRun=True), "DryRun"),
        (remove_opt_in, "NotOptedIn"),
        (lambda cluster: setattr(cluster, "count_abort_series", lambda: 2), "Aborted"),
        (
            lambda cluster: setattr(cluster, "count_abort_series", raise_backend_error),
            "BackendUnavailable",
        ),
    ],
)
def test_stopping_campaign_removes_active_fault_immediately(cluster, stop_campaign, reason):
    run_until_mid_fault(cluster, abortQuery="errors > 0")
    stop_campaign(cluster)
    cluster.run_operator(until=lambda: True)
    assert cluster.list_active_faults() == []
    cluster.run_operator(100)
    assert (
        cluster.get_ready_condition().reason,
        len(cluster.faults),
        cluster.list_chaos_objects(),
    ) == (reason, 1, [])
    assert cluster.list_stored_labels() == [HEALTHY]
    assert not cluster.get_status().is_active


def test_aborted_campaign_retries_case_after_edit(cluster):
    run_until_mid_fault(cluster, abortQuery="errors > 0")
    cluster.count_abort_series = lambda: 1
    cluster.run_operator(5)
    cluster.count_abort_series = lambda: 0
    cluster.run_operator(100)
    assert (cluster.get_ready_condition().reason, len(cluster.faults)) == ("Aborted", 1)
    cluster.edit_campaign(suspend=False)
    cluster.run_operator()
    assert cluster.list_stored_labels() == [HEALTHY, ("web-1", "cpu")]


def test_deleting_campaign_removes_its_fault(cluster):
    run_until_mid_fault(cluster)
    campaign = cluster.api.kinds[CAMPAIGNS].pop(CAMPAIGN_KEY)
    (owner,) = cluster.list_chaos_objects()[0]["metadata"]["ownerReferences"]
    assert owner["uid"] == campaign["metadata"]["uid"]
    cluster.run_operator(until=lambda: True)
    assert (cluster.list_active_faults(), cluster.list_chaos_objects()) == ([], [])


def test_externally_deleted_fault_is_not_reinjected(cluster):
    run_until_mid_fault(cluster)
    cluster.list_chaos_objects()[0]["metadata"]["deletionTimestamp"] = cluster.clock().isoformat()
    cluster.advance_time(5)
    cluster.run_operator()
    assert (len(cluster.faults), cluster.get_status().cases[1].state) == (1, "SetAside")


def test_plan_edit_stops_fault_and_retains_stored_cases(cluster):
    run_until_mid_fault(cluster)
    cluster.edit_campaign(faults=["memory"])
    cluster.run_operator()
    assert sorted(cluster.list_stored_labels(), key=str) == [("web-1", "memory"), HEALTHY, HEALTHY]


def test_timings_edit_retains_plan(cluster):
    cluster.create_campaign(faults=["cpu", "memory"])
    cluster.run_operator()
    cluster.edit_campaign(faults=["memory", "cpu"], timings=TIMINGS | {"faultSeconds": 30})
    cluster.run_operator(100)
    assert (cluster.get_ready_condition().reason, len(cluster.faults)) == ("Completed", 2)


def test_campaigns_run_sequentially(cluster):
    cluster.create_campaign("drill")
    cluster.create_campaign("other", selector="app=cart")
    cluster.run_operator(5, names=["drill", "other"])
    assert cluster.get_ready_condition("other").reason == "Queued"
    cluster.run_operator(names=["other", "drill"])
    assert [fault.pod[:3] for fault in cluster.faults] == ["web", "car", "car"]
    assert all(earlier.end < later.start for earlier, later in itertools.pairwise(cluster.faults))


def test_queued_campaign_does_not_evaluate_abort_query(cluster):
    run_until_mid_fault(cluster)
    cluster.count_abort_series = lambda: 1
    cluster.create_campaign("other", abortQuery="errors > 0")
    cluster.run_operator(5, names=["other"])
    assert cluster.get_ready_condition("other").reason == "Queued"


def test_rejected_fault_stalls_campaign_until_accepted(cluster):
    cluster.create_campaign()
    cluster.run_operator(30)
    cluster.post_error_statuses["stresschaos"] = 403
    cluster.run_operator(100)
    assert (cluster.get_ready_condition().reason, cluster.get_status().quiet) == (
        "FaultRefused",
        None,
    )
    cluster.post_error_statuses.clear()
    cluster.run_operator()
    assert cluster.list_stored_labels() == [HEALTHY, ("web-1", "cpu")]


@pytest.mark.parametrize("plural", ["networkchaos", "jvmchaos", "kernelchaos", "blockchaos"])
def test_external_experiment_interrupts_and_delays_fault(cluster, plural):
    run_until_mid_fault(cluster)
    cluster.create_external_experiment(
        "external", plural, ["cart-1"], action="delay", duration="100s"
    )
    cluster.run_operator()
    interrupted, external, retried = cluster.faults
    assert interrupted.end - external.start <= timedelta(seconds=5)
    assert retried.start - external.end >= timedelta(seconds=25)
    assert cluster.list_stored_labels() == [HEALTHY, ("web-1", "cpu")]


@pytest.mark.parametrize("component", ["backend", "storage"])
def test_collection_is_retried_without_reinjecting_fault(cluster, monkeypatch, component):
    def raise_storage_error(*_):
        raise snapshot_store.StorageError("no space left")

    run_until_mid_fault(cluster)
    with monkeypatch.context() as patch:
        patch.setattr(
            *(cluster, "collect_snapshot", raise_backend_error)
            if component == "backend"
            else (snapshot_store, "_pack_snapshot", raise_storage_error)
        )
        cluster.restart_operator()
        cluster.run_operator(200)
        assert cluster.get_ready_condition().reason.endswith("Unavailable")
    cluster.restart_operator()
    cluster.run_operator()
    assert (len(cluster.faults), cluster.list_stored_labels()) == (1, [HEALTHY, ("web-1", "cpu")])


@pytest.mark.parametrize(("fault", "downtime"), [("cpu", 0), ("pod-kill", 300)])
def test_crash_at_any_write_neither_loses_nor_duplicates_case(cluster, fault, downtime):
    """Run one campaign per crash point: immediately before and after each write."""
    for crash_index in itertools.count():
        name, fault_count, write_counter = (
            f"drill-{crash_index}",
            len(cluster.faults),
            itertools.count(),
        )

        def crash_on_write(crash_index=crash_index, write_counter=write_counter):
            if next(write_counter) == crash_index:
                raise SimulatedCrash

        cluster.create_campaign(name, faults=[fault])
        cluster.run_operator(45, names=[name])  # until the healthy window is about to be stored
        cluster.on_write = crash_on_write
        with contextlib.suppress(SimulatedCrash):
            cluster.run_operator(names=[name])
            break
        cluster.advance_time(downtime)

        cluster.restart_operator()
        cluster.run_operator(names=[name])
        (injected,) = cluster.faults[fault_count:]
        assert cluster.list_stored_labels(name) == [HEALTHY, (injected.pod, fault)], crash_index
        assert (cluster.get_status(name).progress, cluster.list_chaos_objects()) == ("2/2", [])
    assert crash_index > 10


def test_fault_expires_without_operator(cluster):
    run_until_mid_fault(cluster)
    cluster.advance_time(20)
    assert cluster.list_active_faults() == []


def test_create_with_lost_response_is_not_repeated(cluster):
    def drop_response():
        if cluster.list_chaos_objects() and not cluster.faults:
            cluster.on_write = lambda: None
            raise resource_client.ApiError("timed out")

    cluster.on_write = drop_response
    cluster.create_campaign()
    cluster.run_operator()
    assert (len(cluster.faults), cluster.list_stored_labels()) == (1, [HEALTHY, ("web-1", "cpu")])


def test_suppression_window_spans_first_fault_to_grace_period(cluster):
    def list_windows(namespace="shop"):
        return alert_suppression.list_suppression_windows(
            resource_client.ResourceClient(cluster, campaign.KIND), namespace, cluster.clock()
        )

    cluster.create_campaign(repeats=2)
    cluster.run_operator(30)
    assert list_windows() == []
    cluster.run_operator()
    ((start, end),) = list_windows()
    assert start == cluster.faults[0].start
    assert end - cluster.faults[1].end == pytest.approx(
        alert_suppression.ALERT_GRACE_PERIOD, abs=timedelta(seconds=10)
    )
    assert list_windows("payments") == []
    cluster.advance_time(310)
    assert list_windows() == []


def test_campaign_stores_and_removes_http_and_dns_faults(cluster):
    faults = ["http-abort", "http-delay", "http-error", "dns"]
    cluster.create_campaign(faults=faults, httpPort=8080)
    cluster.run_operator()
    assert cluster.list_stored_labels() == [HEALTHY, *(("web-1", fault) for fault in faults)]
    assert cluster.list_chaos_objects() == []
