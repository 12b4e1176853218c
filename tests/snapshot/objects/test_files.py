"""Tests for reading a user's objects.json."""

import copy
import gzip
import json
import random

import pytest

from cclh.errors import InputError
from cclh.snapshot import limits
from cclh.snapshot.serialization import read_snapshot, write_snapshot
from tests.support.object_builders import (
    build_object,
    build_pod,
    build_workload,
    format_past_time,
)

SECRET = "Zx8kQ2mP9vLr"
WORKLOAD = build_workload("api", container={"env": [{"name": "GREETING", "value": SECRET}]})
TERMINATION = {"exitCode": 1, "finishedAt": format_past_time(60), "message": f"bad {SECRET}"}
POD = build_pod(WORKLOAD, restartCount=1, lastState={"terminated": TERMINATION})
POD_NAME = POD["metadata"]["name"]
SERVICE = build_object("Service", "api", spec={"selector": {"app": "api"}})
EVENT = build_object(
    "Event", "api.1", apiVersion="events.k8s.io/v1", type="Warning", reason="FailedMount",
    regarding={"kind": "Pod", "name": POD_NAME, "fieldPath": "spec.containers{app}"},
    note=f"rejected {SECRET}", eventTime=format_past_time(30), deprecatedLastTimestamp=None,
)  # fmt: skip
OBJECTS = [WORKLOAD, POD, SERVICE, EVENT]


def encode_list(*objects):
    return json.dumps({"kind": "List", "items": objects}).encode()


@pytest.fixture
def read_file(tmp_path):
    header = {"format": 1, "start": format_past_time(600), "end": format_past_time(0)}
    (tmp_path / "snapshot.json").write_text(json.dumps(header))

    def read_content(content, name="objects.json"):
        (tmp_path / name).write_bytes(content)
        return read_snapshot(tmp_path)

    return read_content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_objects_alone_give_instances_services_and_events(read_file, encoding):
    snapshot = read_file(encode_list(*OBJECTS).decode().encode(encoding))
    assert snapshot.instances["name", "workload"].rows() == [(POD_NAME, "api"), ("node1", None)]
    assert snapshot.services.rows() == [("api", POD_NAME)]
    assert snapshot.events["reason", "container"].rows() == [
        ("Restart", "app"),
        ("FailedMount", "app"),
    ]


def test_secrets_and_custom_resources_are_dropped(read_file):
    secret = build_object("Secret", "db", data={"password": "c2VjcmV0"})
    custom_resource = build_object("Service", "f", apiVersion="serving.knative.dev/v1", spec=7)
    assert not read_file(encode_list(secret, custom_resource)).objects


def test_removed_value_is_also_removed_from_messages_and_logs(read_file, tmp_path):
    (tmp_path / "logs.csv").write_text(
        f"time,instance,line\n{format_past_time(5)},{POD_NAME},hello {SECRET}\n"
    )
    snapshot = read_file(encode_list(*OBJECTS))
    assert snapshot.logs["line"].to_list() == ["hello [masked]"]
    assert SECRET not in json.dumps(snapshot.objects) + snapshot.events.write_csv()


def test_written_objects_are_read_unchanged(read_file, tmp_path_factory):
    snapshot, directory = read_file(encode_list(*OBJECTS)), tmp_path_factory.mktemp("copy")
    write_snapshot(snapshot, directory / "snapshot")
    assert read_snapshot(directory / "snapshot").objects == snapshot.objects


INVALID_BY_CAUSE = {
    "truncated": encode_list(POD)[:-9],
    "expected a List": b"[]",
    "nested too deeply": b'{"items": [' + b"[" * 10**6,
    "no `kind`": encode_list({"metadata": {"name": "a"}}),
    "required field `name`": encode_list({"kind": "Pod", "metadata": {}}),
    r"items\[1\].*\$.spec.replicas": encode_list(POD, WORKLOAD | {"spec": {"replicas": "two"}}),
    "required field `spec`": encode_list(
        {"kind": "HorizontalPodAutoscaler", "metadata": {"name": "api"}}
    ),
    "Expected `int` <=": encode_list(WORKLOAD | {"spec": {"replicas": 10**30}}),
    "Expected a time": encode_list(EVENT | {"eventTime": "2026-02-30T00:00:00Z"}),
    "Expected a quantity": encode_list(
        build_object("ResourceQuota", "a", spec={"hard": {"cpu": "x"}})
    ),
}


@pytest.mark.parametrize("cause", INVALID_BY_CAUSE)
def test_invalid_file_is_rejected_with_cause(read_file, cause):
    with pytest.raises(InputError, match=rf"objects\.json: .*{cause}"):
        read_file(INVALID_BY_CAUSE[cause])


def test_compressed_file_is_rejected_if_damaged_or_too_large(read_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OBJECTS_BYTES", 2**20)
    content = gzip.compress(b" " * 2**21)
    with pytest.raises(InputError, match="more than 1 MiB"):
        read_file(content, "objects.json.gz")
    with pytest.raises(InputError, match="cannot be read"):
        read_file(content[:50], "objects.json.gz")


def test_corrupted_field_is_rejected_or_usable(read_file):
    rng, accepted_count = random.Random(0), 0
    for _ in range(150):
        objects = copy.deepcopy(OBJECTS)
        parent = rng.choice(objects)
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not (isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.8):
                break
            parent = parent[key]
        parent[key] = rng.choice([None, None, {}, [], "", 7, "0001-01-01T00:00:00Z"])
        try:
            snapshot = read_file(encode_list(*objects))
        except InputError:
            continue
        accepted_count += 1
        assert "null" not in json.dumps(snapshot.objects)
        assert snapshot.object_index.workloads
    assert accepted_count
