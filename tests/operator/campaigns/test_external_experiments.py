"""Tests of the observer that stores external Chaos Mesh experiments."""

from datetime import timedelta

import pytest

from cclh.storage import dataset_keys

CPU = {"stressors": {"cpu": {"workers": 1}}}


def list_event_messages(cluster):
    return [event["message"] for event in cluster.api.events]


@pytest.mark.parametrize(
    ("plural", "spec", "pods", "label"),
    [
        ("stresschaos", CPU, ["cart-2"], ("cart-2", "cpu")),
        ("networkchaos", {"action": "partition"}, ["web-1"], ("web-1", "network-partition")),
        ("networkchaos", {"action": "loss"}, ["cart-1", "cart-2"], ("cart", "network-loss")),
        ("podchaos", {"action": "pod-kill"}, ["cart-1"], ("cart-1", "pod-kill")),
        ("httpchaos", {"target": "Request", "abort": True}, ["web-1"], ("web-1", "http-abort")),
        ("dnschaos", {"action": "error"}, ["web-1"], ("web-1", "dns")),
    ],
)
def test_observer_stores_experiment_once_without_deleting_it(cluster, plural, spec, pods, label):
    cluster.create_external_experiment("external", plural, pods, duration="60s", **spec)
    cluster.run_observer(200)
    cluster.restart_operator()
    cluster.run_observer(20)
    assert (cluster.list_stored_labels("observed"), len(list_event_messages(cluster))) == (
        [label],
        1,
    )
    assert "deletionTimestamp" not in cluster.list_chaos_objects()[0]["metadata"]


def test_observer_ends_deleted_experiment_at_last_observation(cluster):
    cluster.create_external_experiment("external", "stresschaos", ["web-1"], **CPU)
    cluster.run_observer(50)
    cluster.list_chaos_objects()[0]["metadata"]["deletionTimestamp"] = cluster.clock().isoformat()
    cluster.run_observer(100)
    (label,) = cluster.snapshots.list_cases(dataset_keys.get_dataset_prefix("shop", "observed"))
    snapshot = cluster.snapshots.load_snapshot(label.case)
    assert snapshot.end - snapshot.onset == timedelta(seconds=40)


@pytest.mark.parametrize(
    ("pods", "spec", "is_visible", "expected_cause"),
    [
        (["cart-1", "web-1"], CPU, True, "expected one pod, or all pods of one workload"),
        (["web-1"], {"stressors": {"cpu": {}, "memory": {}}}, True, "combines several fault types"),
        (["web-1"], CPU, False, "no effect"),
    ],
)
def test_observer_skips_experiment_without_valid_label(
    cluster, pods, spec, is_visible, expected_cause
):
    cluster.is_visible = lambda fault: is_visible
    cluster.create_external_experiment("external", "stresschaos", pods, duration="60s", **spec)
    cluster.run_observer(200)
    (message,) = list_event_messages(cluster)
    assert (cluster.list_stored_labels("observed"), expected_cause in message) == ([], True)


def test_observer_skips_overlapping_experiments_and_excludes_them_from_baseline(cluster):
    for pod in ("cart-1", "web-1"):
        cluster.create_external_experiment(pod, "stresschaos", [pod], duration="60s", **CPU)
    cluster.run_observer(200)
    cluster.create_external_experiment("later", "stresschaos", ["cart-2"], duration="60s", **CPU)
    cluster.run_observer(200)
    (label,) = cluster.snapshots.list_cases(dataset_keys.get_dataset_prefix("shop", "observed"))
    assert label.culprit == "cart-2"
    assert cluster.snapshots.load_snapshot(label.case).start == cluster.faults[0].end + timedelta(
        seconds=60
    )


def test_observer_ignores_namespace_without_opt_in(cluster):
    cluster.api.kinds["namespaces"]["", "shop"]["metadata"]["labels"] = {}
    cluster.create_external_experiment("external", "stresschaos", ["web-1"], duration="60s", **CPU)
    cluster.run_observer(200)
    assert (cluster.list_stored_labels("observed"), list_event_messages(cluster)) == ([], [])


def test_observer_ignores_campaign_faults(cluster):
    cluster.create_campaign()
    cluster.run_operator(until=cluster.list_active_faults)
    cluster.run_observer(200)
    assert cluster.list_stored_labels("observed") == []
