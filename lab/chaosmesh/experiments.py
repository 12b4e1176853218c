"""Reconciles one Chaos Mesh object: selects its pods once, then injects and reverts the fault."""

import json
import random
import threading
import traceback
from datetime import UTC, datetime
from typing import Any

import kubernetes

from lab.chaosmesh import injections
from lab.cluster import run_command

FINALIZER = "chaos-mesh/records"
PAUSE_ANNOTATION = "experiment.chaos-mesh.org/pause"
ONE_SHOT_ACTIONS = ("pod-kill", "container-kill")
CONTAINER_KINDS = ("StressChaos", "IOChaos", "DNSChaos")
INJECTED, NOT_INJECTED = "Injected", "Not Injected"
POLL_INTERVAL_SECONDS = 1

Body = dict[str, Any]


class Experiment:
    """The state of one Chaos Mesh object, identified by `object_reference` and `uid`."""

    def __init__(self, api: Any, object_reference: dict[str, str], uid: str) -> None:
        self.api, self.object_reference, self.uid = api, object_reference, uid
        self.records: list[Body] | None = None
        self.undo_callbacks: dict[str, injections.Undo] = {}

    def run_loop(self, stop_event: threading.Event) -> None:
        """Reconcile until the object is deleted or `stop_event` is set, then revert its faults."""
        while not stop_event.is_set():
            try:
                body = self.api.get_namespaced_custom_object(**self.object_reference)
                if body["metadata"]["uid"] != self.uid:
                    break
                self.reconcile_object(body)
            except Exception as error:
                if isinstance(error, kubernetes.client.ApiException) and error.status == 404:
                    break
                traceback.print_exc()
            stop_event.wait(POLL_INTERVAL_SECONDS)
        for undo in self.undo_callbacks.values():
            undo()

    def reconcile_object(self, body: Body) -> None:
        metadata = body["metadata"]
        is_deleted = "deletionTimestamp" in metadata
        is_paused = metadata.get("annotations", {}).get(PAUSE_ANNOTATION) == "true"
        is_one_shot = body["spec"].get("action") in ONE_SHOT_ACTIONS
        should_run = not is_deleted and (is_one_shot or not (is_paused or _has_expired(body)))
        if self.records is None:
            if not is_deleted:
                self.patch_object(
                    {"metadata": {"finalizers": [*metadata.get("finalizers", ()), FINALIZER]}}
                )
            # This pass reports AllRecovered, although nothing has been injected yet.
            existing_records = body.get("status", {}).get("experiment", {}).get("containerRecords")
            self.records = existing_records or _select_targets(body)
        else:
            for record in self.records:
                if should_run != (record["phase"] == INJECTED):
                    self.toggle_fault(record, body)
        phases = {record["phase"] for record in self.records}
        conditions = {
            "AllRecovered": phases == {NOT_INJECTED},
            "Paused": is_paused,
            "Selected": bool(self.records),
            "AllInjected": phases == {INJECTED},
        }
        status = {
            "conditions": [
                {"type": name, "status": str(value)} for name, value in conditions.items()
            ],
            "experiment": {"desiredPhase": "Run" if should_run else "Stop"}
            | ({"containerRecords": self.records} if self.records else {}),
        }
        if status != body.get("status"):
            self.patch_object({"status": status})
        if is_deleted and INJECTED not in phases:
            self.patch_object({"metadata": {"finalizers": []}})  # including other controllers'

    def toggle_fault(self, record: Body, body: Body) -> None:
        """Inject or revert the fault for `record`, and append the result to its events."""
        is_injected = record["phase"] == INJECTED
        event = {"type": "Succeeded", "operation": "Recover" if is_injected else "Apply"}
        try:
            if is_injected:
                self.undo_callbacks.pop(record["id"], lambda: None)()
            else:
                self.undo_callbacks[record["id"]] = injections.inject_fault(
                    body, *record["id"].split("/")[:2]
                )
            record["phase"] = NOT_INJECTED if is_injected else INJECTED
            record["recoveredCount" if is_injected else "injectedCount"] += 1
        except RuntimeError as error:
            event |= {"type": "Failed", "message": str(error)}
        event["timestamp"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        record["events"] = [*record.get("events", ()), event][-100:]

    def patch_object(self, changes: Body) -> None:
        """Patch the object. These kinds have no status subresource."""
        self.api.patch_namespaced_custom_object(**self.object_reference, body=changes)


def _has_expired(body: Body) -> bool:
    """Return whether `spec.duration` has elapsed since object creation (not injection)."""
    if "duration" not in body["spec"]:
        return False
    age = datetime.now(UTC) - datetime.fromisoformat(body["metadata"]["creationTimestamp"])
    return age >= kubernetes.utils.parse_duration(body["spec"]["duration"])


def _select_targets(body: Body) -> list[Body]:
    """Return a container record for each pod that `spec.selector` and `spec.mode` select.

    Supports `pods`, `namespaces` and `labelSelectors`. An empty selector matches every pod.
    """
    spec, selector = body["spec"], body["spec"]["selector"]
    pod_names = selector.get("pods")
    labels = ",".join(
        map("=".join, ({} if pod_names else selector.get("labelSelectors", {})).items())
    )
    pods = [
        pod
        for namespace in pod_names or selector.get("namespaces") or [body["metadata"]["namespace"]]
        for pod in json.loads(
            run_command("kubectl", "get", "pods", "-n", namespace, "-l", labels, "-ojson")
        )["items"]
        if not pod_names or pod["metadata"]["name"] in pod_names[namespace]
    ]
    count = {"one": 1, "fixed": int(spec.get("value", 0))}.get(spec["mode"], len(pods))
    by_container = body["kind"] in CONTAINER_KINDS or spec.get("action") == "container-kill"
    records = []
    for pod in random.sample(pods, min(count, len(pods))):
        parts = [pod["metadata"]["namespace"], pod["metadata"]["name"]]
        if by_container:
            parts += spec.get("containerNames", [pod["spec"]["containers"][0]["name"]])[:1]
        counts = {"injectedCount": 0, "recoveredCount": 0}
        records.append({"id": "/".join(parts), "selectorKey": ".", "phase": NOT_INJECTED, **counts})
    return records
