"""Importing the output of `kubectl get` and `kubectl cluster-info dump`."""

import base64
import copy
import gzip
import json
import os
from datetime import timedelta

import pytest
import yaml

from cclh.diagnosis.checks.registry import run_checks
from cclh.errors import InputError
from cclh.importing import files, window
from cclh.importing.exported_data import FileFormat
from cclh.importing.snapshot_importer import import_files
from cclh.snapshot.objects.services import ServiceIndex
from tests.support import object_builders
from tests.support.export_samples import build_list, build_shop_objects, import_contents

OBJECTS = build_shop_objects()
JSON_TEXT = json.dumps(build_list(*OBJECTS), indent=4)
YAML_TEXT = yaml.safe_dump(build_list(*OBJECTS))
LAST_CHANGE = object_builders.get_past_time(20)


def move_objects(items, namespace):
    return json.loads(json.dumps(items).replace('"shop"', json.dumps(namespace)))


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(YAML_TEXT, id="yaml"),
        pytest.param(JSON_TEXT.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(YAML_TEXT.replace("\n", "\r\n").encode("utf-16"), id="powershell"),
        pytest.param(gzip.compress(JSON_TEXT.encode()), id="gzip"),
        pytest.param(yaml.safe_dump_all(OBJECTS), id="yaml documents"),
        pytest.param("".join(yaml.safe_dump(build_list(item)) for item in OBJECTS), id="appended"),
        pytest.param("".join(map(json.dumps, OBJECTS)), id="concatenated objects"),
        pytest.param(json.dumps(OBJECTS), id="array"),
        pytest.param(JSON_TEXT * 2, id="duplicates"),
        pytest.param(f"$ kubectl get all\nWarning: old\n```\n{JSON_TEXT}\n```", id="terminal"),
    ],
)
def test_saved_form_gives_same_snapshot(tmp_path, content):
    expected, _ = import_contents(tmp_path / "clean", {"dump.json": JSON_TEXT})
    snapshot, _ = import_contents(tmp_path / "saved", {"dump.txt": content})
    assert (snapshot.objects, snapshot.end) == (expected.objects, expected.end)
    assert snapshot.instances["name"].to_list() == ["api-0", "web-0", "node1"]


def test_dump_alone_shows_fault(tmp_path):
    snapshot, _ = import_contents(tmp_path, {"dump": JSON_TEXT})
    assert [finding.entity for finding in run_checks(snapshot)] == ["api"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSON_TEXT[:900], "may be truncated"),
        (YAML_TEXT.partition("\nkind: List")[0], "is truncated"),
        (gzip.compress(JSON_TEXT.encode())[:200], "gzip data is truncated"),
        ('{"kind": "List", "items": [{"kind": "Pod"}]}', r"items\[0\] is not valid"),
        ('{"kind": "List", "items": ' + "[" * 10**6, "nested too deeply"),
        ("kind: List\nitems: " + "[" * 100, "nested deeper than 64"),
        ("kind: &a [*a, *a]", "aliases expanded"),
        ("kind: List\nitems: {~: a}", "key that is not a string"),
        ("kind: List\nitems: 0x_", "invalid number"),
        ("kind: List\nitems: !!bool z", "invalid number or boolean"),
        ("NAME    READY\napi-0   1/1\n", "export it with kubectl get -o json"),
        (b"PK\x03\x04\x14\x00\x00\x00\x08\x00", "extract an archive"),
        ("", "empty"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "binary",
)
def test_unusable_file_names_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"dump: .*{message}"):
        import_contents(tmp_path, {"dump": content})


def test_uncompressed_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(InputError, match="more than 1 MiB"):
        import_contents(tmp_path, {"dump.gz": gzip.compress(b" " * 2**21)})


def test_window_ends_after_last_change_and_by_modification_time(tmp_path):
    snapshot, _ = import_contents(tmp_path, {"dump": JSON_TEXT})
    assert snapshot.end == LAST_CHANGE + window.EXPORT_DELAY
    saved_at = LAST_CHANGE + timedelta(seconds=5)
    os.utime(tmp_path / "dump", (0, saved_at.timestamp()))
    assert import_files([tmp_path])[0].end == saved_at


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_newest_version_of_object_is_kept(tmp_path, names):
    versions = [copy.deepcopy(OBJECTS[3]) for _ in names]
    for item, version in zip(versions, ("9", "10"), strict=True):
        item["metadata"]["resourceVersion"] = version
    snapshot, _ = import_contents(tmp_path, dict(zip(names, versions, strict=True)))
    assert [item["metadata"]["resourceVersion"] for item in snapshot.objects] == ["10"]


def test_unhealthy_namespace_is_primary_and_healthy_system_namespace_is_skipped(tmp_path):
    healthy = [OBJECTS[1], OBJECTS[3]]
    items = [*move_objects(healthy, "blog"), *move_objects(healthy, "kube-system"), *OBJECTS]
    snapshot, summary = import_contents(tmp_path, {"dump": build_list(*items)})
    assert snapshot.instances["name"].to_list() == ["api-0", "blog/web-0", "web-0", "node1"]
    assert "Skipped namespaces, which -n can select: kube-system" in summary.notes

    snapshot, _ = import_files([tmp_path], requested_namespaces=["blog"])
    assert {item["metadata"]["namespace"] for item in snapshot.objects} == {"blog"}
    with pytest.raises(InputError, match="namespace shpo; they have blog, kube-system, shop"):
        import_files([tmp_path], requested_namespaces=["shpo"])


@pytest.mark.parametrize(("name", "is_complete"), [("settings", False), ("kube-root-ca.crt", True)])
def test_config_map_is_missing_only_from_complete_list(tmp_path, name, is_complete):
    config_map = object_builders.build_object("ConfigMap", name)
    snapshot, _ = import_contents(tmp_path, {"dump": build_list(*OBJECTS, config_map)})
    assert snapshot.object_index.is_missing("ConfigMap", "shop", "other") == is_complete


@pytest.mark.parametrize("export", ["whole", "label", "name", "single objects"])
def test_service_is_missing_only_from_complete_list(tmp_path, export):
    items = [OBJECTS[0], OBJECTS[2], object_builders.build_object("Service", "api")]
    labeled_items = copy.deepcopy([*items, object_builders.build_object("Service", "public")])
    for item in labeled_items:
        item["metadata"]["labels"] = {"app": "api"}
    documents = {
        "whole": build_list(*items, OBJECTS[1]),
        "label": build_list(*labeled_items),
        "name": build_list(*items),
        "single objects": [*items, OBJECTS[1]],
    }
    snapshot, _ = import_contents(tmp_path, {"dump": documents[export]})
    assert ("shop" in ServiceIndex(snapshot.object_index).namespaces) == (export == "whole")


@pytest.mark.parametrize(("age", "expected_count"), [(95, 0), (30, 1)])
def test_startup_probe_failure_of_unexported_pod_is_ignored(tmp_path, age, expected_count):
    pod = OBJECTS[3]
    events = (
        object_builders.build_event(pod, "Started", "Started app", age=100, event_type="Normal"),
        object_builders.build_event(pod, "Unhealthy", "Readiness probe failed", age=age),
    )
    snapshot, _ = import_contents(tmp_path, {"dump": build_list(OBJECTS[1], *events)})
    assert snapshot.events.height == expected_count


def test_invalid_time_does_not_affect_window(tmp_path):
    item = object_builders.build_object("ConfigMap", "settings", labels={"time": "2999-13-45Z"})
    snapshot, _ = import_contents(tmp_path, {"dump": build_list(*OBJECTS, item)})
    assert snapshot.end == LAST_CHANGE + window.EXPORT_DELAY


@pytest.mark.parametrize(
    "first_entry",
    [
        '{"msg": "served", "kind": "request", "metadata": {"id": 1}}',
        '{"level": "warn", "status": 500, "errorType": "Timeout"}',
        '{"message": "flushed", "batches": 3}',
        '{\n  "port": 80\n}',
        '{\n  "port": 80\n}\nlistening',
    ],
)
def test_log_that_resembles_export_is_imported(tmp_path, first_entry):
    contents = {"dump": JSON_TEXT, "api-0.log": f"{first_entry}\nFATAL no config\n"}
    snapshot, _ = import_contents(tmp_path, contents)
    assert snapshot.logs["line"][-1] == "FATAL no config"


@pytest.mark.parametrize("serialize", [json.dumps, lambda item: f"---\n{yaml.safe_dump(item)}"])
def test_cluster_info_dump_stream_has_objects_and_logs(tmp_path, serialize):
    pods = [{key: item[key] for key in ("metadata", "spec", "status")} for item in OBJECTS[2:]]
    marker = "==== {} logs for container app of pod shop/api-0 ====\n".format
    stream = (
        serialize({"kind": "PodList", "apiVersion": "v1", "items": pods})
        + f"{marker('START')}starting\nFATAL no config{marker('END')}"
        + serialize({"kind": "EventList", "apiVersion": "v1", "items": []})
    )
    snapshot, summary = import_contents(tmp_path, {"dump": stream})
    assert list(summary.used_files) == [FileFormat.OBJECTS, FileFormat.CONTAINER_LOG]
    assert snapshot.logs.row(-1) == (LAST_CHANGE, "api-0", "FATAL no config", "app")


def test_secrets_are_in_neither_objects_nor_logs(tmp_path):
    secrets = [f"Xk93-planted-{name}-7Qz" for name in ("variable", "applied", "secret", "plain")]
    workload, applied = (
        object_builders.build_workload("db", container={"env": [{"name": "TOKEN", "value": value}]})
        for value in secrets[:2]
    )
    annotation = "kubectl.kubernetes.io/last-applied-configuration"
    workload["metadata"]["annotations"] = {annotation: json.dumps(applied)}
    encoded = base64.b64encode(secrets[2].encode()).decode()
    secret = object_builders.build_object(
        "Secret", "db", data={"password": encoded}, stringData={"token": secrets[3]}
    )
    contents = {
        "dump": build_list(*OBJECTS, workload, secret),
        "api-0.log": f"rejected {' and '.join(secrets)}",
    }
    snapshot, summary = import_contents(tmp_path, contents)
    stored_text = json.dumps(snapshot.objects) + snapshot.logs["line"].item()
    assert "planted" not in stored_text
    assert encoded not in stored_text
    assert "Skipped kinds that no check reads: Secret" in summary.notes
