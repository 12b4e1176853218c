"""RCACampaign against the real Chaos Mesh CRDs, with faults injected by the fake controller."""

import itertools
import json
from datetime import datetime

import pytest

from cclh.api.campaign import (
    OPT_IN_LABEL,
    OPT_IN_VALUE,
    CampaignCase,
    CampaignFault,
    CampaignSpec,
    FaultIntensity,
)
from cclh.operator.campaigns import fault_specs, targets
from cclh.storage import dataset_keys, snapshot_store
from cclh.storage.settings import RetentionSettings
from lab.campaigns import Campaign
from lab.cluster import wait_until


@pytest.fixture
def stored_snapshots(lab, campaign):
    """The snapshot store on the operator's volume."""
    claim = lab.get_json("pvc", "cclh", "--namespace", campaign.release.namespace)
    path = lab.get_json("pv", claim["spec"]["volumeName"])["spec"]["local"]["path"]
    directory = lab.state / "node1" / path.removeprefix("/var/") / "snapshots"
    assert directory.is_dir()
    return snapshot_store.SnapshotStore(directory, RetentionSettings())


def list_cases(stored_snapshots, campaign):
    key_prefix = dataset_keys.get_dataset_prefix(campaign.namespace, campaign.name)
    return stored_snapshots.list_cases(key_prefix)


def test_campaign_stores_labeled_snapshot_per_fault(campaign, stored_snapshots):
    status = campaign.get_status()
    assert (status.progress, status.stored) == ("3/3", 3), status
    labels = list_cases(stored_snapshots, campaign)
    assert [label.fault for label in labels] == [None, "network-delay", "pod-kill"]

    latest = {body["kind"]: body for body in campaign.experiments}
    for label, body in zip(labels[1:], (latest["NetworkChaos"], latest["PodChaos"]), strict=True):
        snapshot = stored_snapshots.load_snapshot(label.case)
        record = body["status"]["experiment"]["containerRecords"][0]
        assert record["id"] == f"{campaign.namespace}/{label.culprit}"
        assert snapshot.onset == datetime.fromisoformat(record["events"][0]["timestamp"])
        assert label.culprit in snapshot.instances["name"]
        assert min(snapshot.metrics.height, snapshot.spans.height, snapshot.logs.height) > 100


def test_operator_kill_during_fault_loses_and_duplicates_no_case(campaign, stored_snapshots):
    experiments, status = campaign.experiments, campaign.get_status()
    # A fault is retried only if it had no effect, and then at a higher intensity.
    assert len(experiments) == sum(case.attempts for case in status.cases[1:])
    assert len({json.dumps(body["spec"]) for body in experiments}) == len(experiments)
    intervals = []
    for body in sorted(experiments, key=lambda body: body["metadata"]["creationTimestamp"]):
        (record,) = body["status"]["experiment"]["containerRecords"]
        assert (record["injectedCount"], record["recoveredCount"]) == (1, 1)
        namespace, pod = record["id"].split("/")
        assert body["spec"]["selector"] == {"pods": {namespace: [pod]}}
        intervals.append([datetime.fromisoformat(event["timestamp"]) for event in record["events"]])
    assert all(earlier[1] < later[0] for earlier, later in itertools.pairwise(intervals))

    applied, recovered = intervals[0]
    assert applied <= campaign.killed_at < recovered
    assert len(list_cases(stored_snapshots, campaign)) == 3
    assert campaign.list_experiments() == []


def test_external_experiment_delays_campaign_and_is_stored(campaign, stored_snapshots):
    key_prefix = dataset_keys.get_dataset_prefix(campaign.namespace, dataset_keys.OBSERVED)
    (label,) = wait_until(
        lambda: stored_snapshots.list_cases(key_prefix), "the experiment to be stored"
    )
    assert (label.culprit, label.fault) == (campaign.external_target, "network-delay")
    first = list_cases(stored_snapshots, campaign)[0]
    assert (
        stored_snapshots.load_snapshot(label.case).end
        < stored_snapshots.load_snapshot(first.case).start
    )


def test_campaign_deletion_removes_fault_without_operator(campaign):
    short_timings = {"baselineSeconds": 10, "faultSeconds": 10, "settleSeconds": 1}
    deleted_campaign = Campaign(campaign.release, campaign.namespace, "deleted")
    spec = {"selector": "app=catalog", "faults": ["cpu"], "intensities": ["low"]}
    deleted_campaign.apply_spec(**spec, timings=short_timings)
    wait_until(lambda: deleted_campaign.get_status().attempt, "the healthy window")
    deleted_campaign.apply_spec(**spec, timings={**short_timings, "faultSeconds": 1800})
    deleted_campaign.wait_for_fault()

    with campaign.release.scale_to_zero():
        deleted_campaign.run_kubectl("delete", "rcacampaign", deleted_campaign.name)
        wait_until(lambda: not deleted_campaign.list_experiments(), "the fault to be removed")


@pytest.mark.parametrize(
    ("spec", "reason", "expected_message"),
    [
        ({"dryRun": True, "selector": "app=cart"}, "DryRun", "16 faults on 2 pods"),
        ({"abortQuery": "up{$scope} == 1 # any pod"}, "Aborted", "abortQuery returned"),
        ({"abortQuery": "up{"}, "InvalidInput", "abortQuery is not valid"),
        ({"selector": "app in cart"}, "InvalidInput", "the selector is not valid"),
    ],
)
def test_campaign_reports_reason_for_not_running(campaign, spec, reason, expected_message):
    idle = Campaign(campaign.release, campaign.namespace, "idle")
    idle.apply_spec(**spec)
    try:
        ready = wait_until(lambda: idle.get_status().get_condition("Ready"), "the Ready condition")
        assert (ready.reason, expected_message in ready.message) == (reason, True), ready.message
    finally:
        idle.run_kubectl("delete", "rcacampaign", idle.name)


def test_campaign_stalls_without_namespace_opt_in(cluster, campaign):
    rejected = Campaign(campaign.release, campaign.namespace, "rejected")
    cluster.apply_namespace(campaign.namespace)
    rejected.apply_spec()
    try:
        stalled = wait_until(
            lambda: rejected.get_status().get_condition("Stalled"), "the Stalled condition"
        )
        assert stalled.reason == "NotOptedIn"
    finally:
        rejected.run_kubectl("delete", "rcacampaign", rejected.name)
        cluster.apply_namespace(campaign.namespace, {OPT_IN_LABEL: OPT_IN_VALUE})


@pytest.mark.parametrize(
    ("spec", "expected_error"),
    [
        ({"faults": ["disk"]}, "needs volumePath"),
        ({"faults": ["cpu-stress"]}, "supported values"),
        ({"selector": {"matchLabels": {"app": "cart"}}}, "selector"),
        ({"selecter": "app=cart"}, "unknown field"),
        ({"timings": {"faultSeconds": 0}}, "greater than or equal to 10"),
    ],
)
def test_api_server_rejects_invalid_campaign(operator, spec, expected_error):
    with pytest.raises(RuntimeError, match=expected_error):
        Campaign(operator, "default", "bad").apply_spec(**spec)


def test_fault_specs_match_chaos_mesh_schema(cluster, chaos_mesh):
    now = datetime.now().astimezone()
    pod = targets.TargetPod("web-1", "web", now, now, "app", 0.2, 2e8, ("/data",), True, False)
    objects = []
    for fault, intensity in itertools.product(CampaignFault, FaultIntensity):
        case = CampaignCase(
            fault=fault, intensity=intensity if fault in fault_specs.FAULT_MAGNITUDES else None
        )
        resource_type, spec = fault_specs.build_chaos_spec(
            case, pod, CampaignSpec(volume_path="/data", http_port=80), "default"
        )
        type_meta = {"apiVersion": resource_type.api_version, "kind": resource_type.name}
        objects.append({**type_meta, "metadata": {"name": f"{fault}-{intensity}"}, "spec": spec})
    text = "\n".join(map(json.dumps, objects))
    output = cluster.run_kubectl(
        "create", "--dry-run=server", "--validate=strict", "-f", "-", stdin=text
    )
    assert output.count("created") == len(objects)
