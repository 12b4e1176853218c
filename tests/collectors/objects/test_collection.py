"""Tests for collecting objects from a fake API server, without Prometheus."""

import json
from collections import Counter

import pytest

from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.core.settings import CollectorSettings
from cclh.collectors.objects import selection
from cclh.collectors.snapshot_collector import collect_snapshot
from cclh.snapshot.objects.schema import KINDS
from tests.support.kubernetes_objects import (
    PERIOD,
    format_timestamp,
    make_event,
    make_object,
    make_pod,
)


def make_application(name, namespace="shop", address=""):
    """Return a StatefulSet with its pod and its Service. It calls `address`."""
    labels = {"app": name}
    container = {"name": "app", "env": [{"name": "BACKEND_URL", "value": address}]}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    pod = make_pod(f"{name}-0", f"StatefulSet/{name}", namespace=namespace, labels=labels)
    pod["spec"]["containers"] = [container]
    base = make_object(name, namespace=namespace)
    return [
        base | {"kind": "StatefulSet", "spec": {"replicas": 1, "template": template}},
        pod | {"kind": "Pod"},
        base | {"kind": "Service", "spec": {"selector": labels}},
    ]


def make_cluster_object(kind, name, **fields):
    return {"kind": kind, "metadata": {"name": name}, **fields}


@pytest.fixture
def collect(api):
    """A function that serves `objects`, and returns their snapshot and the server's calls."""

    def collect_objects(objects, forbidden=(), log_text="", **request_fields):
        def handle_request(call):
            *_, scope, resource = call.path.split("/")
            if resource == "log":
                return log_text if "tailLines" in call.params else ""
            if resource in forbidden or scope in forbidden:
                return 403, {"kind": "Status", "message": "forbidden"}
            label = call.params.get("labelSelector", "").removeprefix("app=")
            subject_kind = call.params.get("fieldSelector", "").partition("involvedObject.kind=")[2]
            items = [
                item
                for item in objects
                if KINDS[item["kind"]].resource == resource
                and item["metadata"].get("namespace", scope) == scope
                and label in ("", item["metadata"].get("labels", {}).get("app"))
                and subject_kind in ("", item.get("involvedObject", {}).get("kind"))
            ]
            return {"items": items, "metadata": {}}

        server = api(handle_request)
        request = CollectionRequest("shop", PERIOD.onset, PERIOD.end, **request_fields)
        return collect_snapshot(request, CollectorSettings()), server.calls

    return collect_objects


def list_pod_names(snapshot):
    return snapshot.instances.filter(kind="pod")["name"].to_list()


def test_each_kind_is_listed_once_and_secrets_never(collect):
    snapshot, calls = collect(make_application("web"))
    counts = Counter(call.path for call in calls if not call.path.endswith(("/pods", "/log")))
    assert set(counts.values()) == {1} and not any("secrets" in path for path in counts)
    assert {item["kind"] for item in snapshot.objects} == {"StatefulSet", "Pod", "Service"}
    assert [source.state for source in snapshot.sources[:2]] == ["Complete", "NotConfigured"]


def test_forbidden_kinds_are_stated_gaps(collect):
    snapshot, _ = collect(make_application("web"), ("statefulsets", "configmaps", "httproutes"))
    source, index = snapshot.sources[0], snapshot.object_index
    assert source.state == "Partial"
    assert "statefulsets, configmaps" in source.message and "httproutes" in source.message
    assert index.has_kind("ServiceAccount") and not index.has_kind("ConfigMap")


def test_workload_without_pods_is_collected(collect):
    snapshot, _ = collect(make_application("web")[:1])
    assert list(snapshot.object_index.workloads) == ["web"]


def test_selector_removes_other_workloads_but_not_their_addresses(collect):
    snapshot, _ = collect([*make_application("web"), *make_application("db")], selector="app=web")
    assert list(snapshot.object_index.workloads) == ["web"]
    assert snapshot.object_index.get_object("Service", "shop", "db")["spec"] == {}


def test_selector_does_not_change_the_names_of_colliding_workloads(collect):
    daemon_set = make_application("web")[0] | {"kind": "DaemonSet"}
    pod = make_pod("web-x7k2p", "DaemonSet/web", labels={"app": "agent"}) | {"kind": "Pod"}
    snapshot, _ = collect([*make_application("web"), daemon_set, pod], selector="app=agent")
    assert snapshot.instances["workload"].drop_nulls().to_list() == ["web (DaemonSet)"]
    assert snapshot.object_index.map_pods_to_workloads()["web-x7k2p"] == "web (DaemonSet)"


@pytest.mark.parametrize(
    ("reachable_namespaces", "forbidden", "expected_pods"),
    [
        (None, (), ["geo/route-0", "maps/tiles-0", "web-0"]),
        (None, ("maps",), ["geo/route-0", "web-0"]),
        (("geo",), (), ["geo/route-0", "web-0"]),
        ((), (), ["web-0"]),
    ],
)
def test_calls_are_followed_where_allowed(collect, reachable_namespaces, forbidden, expected_pods):
    objects = [
        *make_application("web", "shop", "http://route.geo.svc"),
        *make_application("route", "geo", "http://tiles.maps"),
        *make_application("unrelated", "geo"),
        *make_application("tiles", "maps"),
    ]
    snapshot, calls = collect(objects, forbidden, reachable_namespaces=reachable_namespaces)
    assert list_pod_names(snapshot) == expected_pods
    assert len(snapshot.object_index.workloads) == len(expected_pods)
    assert any("/maps/" in call.path for call in calls) == (reachable_namespaces is None)


def test_cluster_scoped_objects_reveal_no_other_namespace(collect):
    volume_spec = {
        "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": "payroll", "name": "payroll-data"},
        "hostPath": {"path": "/data/payroll"},
    }
    events = [
        make_event("Node/node1", "SystemOOM", "victim: payroll", 610, event_type="Warning"),
        make_event("PersistentVolume/payroll-1", "VolumeFailedDelete", "payroll", 610),
    ]
    for event in events:
        event["kind"], event["metadata"]["namespace"] = "Event", "default"
    snapshot, _ = collect(
        [
            *make_application("web"),
            *events,
            make_object("data") | {"kind": "PersistentVolumeClaim"},
            make_cluster_object("PersistentVolume", "payroll-1", spec=volume_spec),
        ]
    )
    assert "payroll" not in json.dumps(snapshot.objects) + snapshot.events.write_csv()
    (volume,) = snapshot.object_index.list_objects("PersistentVolume")
    assert volume["spec"]["capacity"] == {"storage": "1Gi"}


def test_earlier_events_are_limited_with_warnings_first(collect, monkeypatch):
    monkeypatch.setattr(selection, "MAX_EARLIER_EVENTS", 2)
    events = [
        make_event("Pod/web-0", "Reason", str(seconds), seconds, event_type=event_type)
        | {"kind": "Event"}
        for seconds, event_type in (
            (-90, "Warning"),
            (-60, "Normal"),
            (-30, "Normal"),
            (5, "Normal"),
        )
    ]
    snapshot, _ = collect([*make_application("web"), *events])
    messages = [item["message"] for item in snapshot.objects if item["kind"] == "Event"]
    assert messages == ["-90", "-30", "5"]


def test_last_lines_of_job_that_failed_before_window_are_collected(collect):
    state = {"terminated": {"exitCode": 1, "finishedAt": format_timestamp(-500)}}
    pod = make_pod(
        "billing-bbbbb", "Job/billing", status={"phase": "Failed"},
        container={"state": state, "ready": False},
    )  # fmt: skip
    snapshot, _ = collect([pod | {"kind": "Pod"}], log_text=f"{format_timestamp(-501)} no table\n")
    assert snapshot.logs.drop("time").rows() == [("billing-bbbbb", "no table", "app")]
