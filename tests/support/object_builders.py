"""Builders for the Kubernetes objects that checks read, in namespace shop.

Every `age` is a number of seconds before NOW, the end of the snapshot's window.
"""

import copy
from datetime import UTC, datetime, timedelta

import polars as pl

from cclh.diagnosis.checks.registry import run_checks
from cclh.snapshot.tables import build_snapshot

NOW = datetime(2026, 3, 2, 12, tzinfo=UTC)
_CLUSTER_KINDS = ("Node", "PersistentVolume", "StorageClass")


def get_past_time(age):
    return NOW - timedelta(seconds=age)


def format_past_time(age):
    return get_past_time(age).strftime("%Y-%m-%dT%H:%M:%SZ")


def build_object(kind, name, *, age=3600, owner=None, labels=None, metadata=None, **fields):
    """Return an object with the top-level `fields`. `owner` is its controller, an object."""
    defaults = {"name": name, "uid": f"{kind}-{name}", "creationTimestamp": format_past_time(age)}
    if kind not in _CLUSTER_KINDS:
        defaults["namespace"] = "shop"
    if labels:
        defaults["labels"] = labels
    if owner:
        reference = {"kind": owner["kind"], "name": owner["metadata"]["name"], "controller": True}
        defaults["ownerReferences"] = [reference]
    return {"kind": kind, "metadata": defaults | (metadata or {}), **fields}


def build_condition(condition_type, status, age=300, **fields):
    time = format_past_time(age)
    return {"type": condition_type, "status": status, "lastTransitionTime": time, **fields}


def build_workload(name, *, kind="Deployment", replicas=1, age=3600, container=None, **pod_spec):
    """Return a controller whose pods have the label app=`name` and one container, `app`."""
    containers = [{"name": "app", "image": f"registry.example/{name}:1.0"} | (container or {})]
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": containers} | pod_spec,
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return build_object(kind, name, age=age, spec=spec, status={})


def build_pod(workload, ordinal=0, *, age=3600, ready=True, node="node1", status=None, **container):
    """Return a pod of `workload`. `container` overrides fields of its container's status.

    With `node=None` the pod is pending and has no conditions.
    """
    template = copy.deepcopy(workload["spec"]["template"])
    pod = build_object(
        "Pod",
        f"{workload['metadata']['name']}-{ordinal}",
        age=age,
        owner=workload,
        labels=template["metadata"]["labels"],
        spec=template["spec"],
        status={"phase": "Pending"},
    )
    if node:
        state = {"running": {"startedAt": format_past_time(age)}}
        defaults = {"name": "app", "ready": ready, "restartCount": 0, "state": state}
        pod["spec"]["nodeName"] = node
        pod["status"] = {
            "phase": "Running",
            "conditions": [build_condition("Ready", str(ready), age)],
            "containerStatuses": [defaults | container],
        }
    pod["status"] |= status or {}
    return pod


def build_termination(exit_code=1, reason="Error", age=20, duration=2, **fields):
    """Return the state of a container that ran for `duration` seconds."""
    times = {"startedAt": format_past_time(age + duration), "finishedAt": format_past_time(age)}
    return {"terminated": {"exitCode": exit_code, "reason": reason, **times, **fields}}


def build_crashing_pod(workload, ordinal=0, *, age=300, **termination):
    """Return a pod in CrashLoopBackOff. `termination` goes to `build_termination`."""
    return build_pod(
        workload,
        ordinal,
        age=age,
        ready=False,
        restartCount=4,
        state={"waiting": {"reason": "CrashLoopBackOff"}},
        lastState=build_termination(**termination),
    )


def build_node(name, *, labels=None, conditions=None, allocatable=None, **spec):
    status = {
        "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"} | (allocatable or {}),
        "conditions": conditions or [build_condition("Ready", "True", 3600)],
    }
    labels = {"kubernetes.io/hostname": name} | (labels or {})
    return build_object("Node", name, labels=labels, spec=spec, status=status)


def build_event(subject, reason, message, *, age=10, first_age=None, count=1, event_type="Warning"):
    """Return an Event about the object `subject`, last seen at `age`."""
    metadata = subject["metadata"]
    reference = {key: metadata[key] for key in ("name", "namespace", "uid") if key in metadata}
    return build_object(
        "Event",
        f"{metadata['name']}.{hash((subject['kind'], reason, message, age)):x}",
        age=first_age or age,
        involvedObject={"kind": subject["kind"], **reference},
        type=event_type,
        reason=reason,
        message=message,
        count=count,
        firstTimestamp=format_past_time(first_age or age),
        lastTimestamp=format_past_time(age),
    )


def build_log_rows(pod, *lines, age=20):
    """Return rows of the logs table for `pod`, 1 ms apart and ending at `age`."""
    name, count = pod["metadata"]["name"], len(lines)
    return [
        {"time": get_past_time(age + (count - index) / 1000), "instance": name, "line": line}
        for index, line in enumerate(lines, 1)
    ]


def build_object_snapshot(*objects, symptom=None, **rows):
    """Return a 15-minute snapshot of `objects`. `rows` has lists of dicts by table name."""
    tables = {name: pl.DataFrame(table_rows) for name, table_rows in rows.items() if table_rows}
    return build_snapshot(
        get_past_time(900), None, NOW, tables, objects=objects, symptom=symptom, namespace="shop"
    )


def check_objects(*objects, **rows):
    """Return the findings of all checks on a snapshot of `objects` and `rows`."""
    return run_checks(build_object_snapshot(*objects, **rows))
