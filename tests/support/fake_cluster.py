"""A fake cluster in virtual time: pods, Chaos Mesh, telemetry and the campaign controller."""

import json
import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from urllib.parse import urlencode, urlsplit

import polars as pl

from cclh.api import campaign, meta
from cclh.clients.kubernetes import resource_client
from cclh.operator.campaigns import chaos_mesh, external_experiments, reconciler, targets
from cclh.operator.campaigns.cluster_client import ClusterClient
from cclh.snapshot import tables
from cclh.storage import dataset_keys
from tests.support.api_server import ErrorResponse
from tests.support.incident_samples import NOON

CAMPAIGNS = "rcacampaigns"
CHAOS_PLURALS = [resource_type.plural for resource_type in chaos_mesh.RESOURCE_TYPES]
TIMINGS = {"baselineSeconds": 20, "faultSeconds": 20, "settleSeconds": 5, "recoverySeconds": 60}
BASELINE_VALUES = {"cpu": 0.05, "memory": 5e7, "latency": 0.02, "errors": 0.01}


def make_target(name):
    return targets.TargetPod(
        name, "web", NOON, NOON, "app", None, None, ("/data",), True, False, http_port=8080
    )


@dataclass
class InjectedFault:
    """One injection into one pod. `end` is None while it is active."""

    name: str
    spec: dict
    pod: str
    start: datetime
    end: datetime | None = None

    @property
    def family(self):
        if "stressors" in self.spec:
            return next(iter(self.spec["stressors"]))
        if {"abort", "replace"} & set(self.spec) or self.spec.get("action") == "error":
            return "errors"
        return None if self.spec.get("action", "").startswith(("pod", "container")) else "latency"


class FakeCampaignCluster:
    """The namespace `shop`. Tests set the attributes to control faults and failures."""

    def __init__(self, api, clock, configure, snapshots):
        self.api, self.clock, self.configure, self.snapshots = api, clock, configure, snapshots
        self.faults = []  # all injections, in order
        self.events, self.sources = [], []
        self.is_visible = lambda fault: True
        self.symptom_lag = timedelta(0)
        self.can_inject = self.can_recover = True
        self.count_abort_series = lambda: 0
        self.is_misdiagnosed = lambda label: False
        self.on_write = lambda: None  # called before and after each write by the operator
        self.post_error_statuses = {}  # the HTTP status of POST requests, by plural
        self._replacement_count = 0
        api.create_object(
            "shop",
            namespace="",
            plural="namespaces",
            labels={campaign.OPT_IN_LABEL: campaign.OPT_IN_VALUE},
        )
        for name in ("cart-1", "cart-2", "web-1"):
            self.add_pod(name)
        clock.advance(3600)
        self.restart_operator()

    def restart_operator(self, **overrides):
        """Recreate the reconciler and the observer, with `overrides` in their settings."""
        settings = self.configure(**{"campaigns": {"enabled": True}, **overrides})
        cluster_client = ClusterClient(settings, self, self.collect_snapshot)
        cluster_client.count_series = lambda *_: self.count_abort_series()
        self.reconciler = reconciler.CampaignReconciler(
            cluster_client,
            self.snapshots,
            lambda _, __, label: self.is_misdiagnosed(label),
            self.clock,
        )
        self.observer = external_experiments.ExperimentObserver(
            cluster_client, self.snapshots, self.clock
        )

    def send_request(self, method, path, body=None, **query):
        """Replace ApiClient.send_request: a campaign makes too many calls to use HTTP."""
        if method == "POST" and (status := self.post_error_statuses.get(path.rpartition("/")[2])):
            raise resource_client.ApiError("rejected", status)
        if query.get("dryRun"):
            return body
        parameters = {name: value for name, value in query.items() if value}
        url = urlsplit(f"{path}?{urlencode(parameters)}")
        is_write = method != "GET" and not path.endswith("events")
        if is_write:
            self.on_write()
        try:
            response = json.dumps(
                self.api.handle_request(method, url, json.loads(json.dumps(body)))
            )
        except ErrorResponse as error:
            raise resource_client.ApiError(error.args[1], error.args[0]) from None
        if is_write:
            self.on_write()
        return json.loads(response)

    def add_pod(self, name, has_controller=True, **spec):
        workload = name.rpartition("-")[0]
        limits = {"limits": {"cpu": "200m", "memory": "200M"}}
        pod = self.api.create_object(
            name,
            {"containers": [{"name": "app", "resources": limits}], **spec},
            plural="pods",
            labels={"app": workload, "pod-template-hash": "5d6f7b8c9"},
            ownerReferences=[{"kind": "ReplicaSet", "name": f"{workload}-5d6f7b8c9"}]
            if has_controller
            else [],
        )
        self.set_ready(name, True)
        return pod

    def set_ready(self, name, is_ready):
        since = self.clock().isoformat()
        condition = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": since}
        self.api.kinds["pods"]["shop", name]["status"] = {"conditions": [condition]}

    def create_campaign(self, name="drill", **spec):
        spec = {"selector": "app=web", "faults": ["cpu"], "timings": TIMINGS, **spec}
        self.api.create_object(name, spec, plural=CAMPAIGNS)

    def edit_campaign(self, name="drill", **spec):
        self.api.edit_object(name, plural=CAMPAIGNS, **spec)

    def get_status(self, name="drill"):
        return campaign.CampaignStatus.model_validate(self.api.get_status(name, CAMPAIGNS))

    def get_ready_condition(self, name="drill"):
        return self.get_status(name).get_condition(meta.READY)

    def list_stored_labels(self, name="drill"):
        labels = self.snapshots.list_cases(dataset_keys.get_dataset_prefix("shop", name))
        return [(label.culprit, label.fault) for label in labels]

    def list_chaos_objects(self):
        return [body for plural in CHAOS_PLURALS for body in self.api.kinds[plural].values()]

    def list_active_faults(self):
        return [fault for fault in self.faults if fault.end is None]

    def create_external_experiment(self, name, plural, pods, **spec):
        """Create a Chaos Mesh object that belongs to no campaign."""
        self.api.create_object(name, {"selector": {"pods": {"shop": pods}}, **spec}, plural=plural)

    def advance_time(self, seconds):
        """Advance the clock and Chaos Mesh by `seconds` without running the operator."""
        for _ in range(math.ceil(seconds / 5)):
            self.clock.advance(5)
            self._run_chaos_controller()

    def run_operator(self, seconds=None, until=None, names=("drill",)):
        """Reconcile `names` for `seconds` or until `until()`; by default until they have ended."""
        until = until or (lambda: not seconds and all(map(self._has_ended, names)))
        for _ in range((seconds or 3600) // 5):
            for name in names:
                self.reconciler(meta.NamespacedName("shop", name))
            self._run_chaos_controller()
            if until():
                return
            self.advance_time(5)
        assert seconds, f"the campaign did not end: {self.get_ready_condition(names[0])}"

    def run_observer(self, seconds):
        for _ in range(seconds // 10):
            self._run_chaos_controller()
            self.observer()
            self.advance_time(10)

    def _has_ended(self, name):
        status = self.get_status(name)
        return not status.attempt and not status.is_condition_true(meta.RECONCILING)

    def _run_chaos_controller(self):
        for plural in CHAOS_PLURALS:
            for key, body in list(self.api.kinds[plural].items()):
                self._reconcile_chaos_object(body)
                records = body["status"]["experiment"]["containerRecords"]
                phases = {record["phase"] for record in records}
                if "deletionTimestamp" in body["metadata"] and "Injected" not in phases:
                    del self.api.kinds[plural][key]

    def _reconcile_chaos_object(self, body):
        metadata, spec, now = body["metadata"], body["spec"], self.clock()
        metadata["finalizers"] = ["chaos-mesh/records"]
        pods = spec["selector"]["pods"]["shop"]
        initial_records = [
            {"id": f"shop/{pod}/app", "selectorKey": ".", "phase": "Not Injected"} for pod in pods
        ]
        experiment = body["status"].setdefault("experiment", {"containerRecords": initial_records})
        age = (now - datetime.fromisoformat(metadata["creationTimestamp"])).total_seconds()
        is_kill = spec.get("action", "").endswith("kill")
        has_expired = age >= float(spec.get("duration", "infs")[:-1]) and not is_kill
        has_expired |= "deletionTimestamp" in metadata
        for pod, record in zip(pods, experiment["containerRecords"], strict=True):
            if has_expired == (record["phase"] == "Not Injected"):
                continue
            succeeds = self.can_recover if has_expired else self.can_inject
            record.setdefault("events", []).append(
                {
                    "type": "Succeeded" if succeeds else "Failed",
                    "operation": "Recover" if has_expired else "Apply",
                    "timestamp": now.isoformat(),
                    "message": "" if succeeds else "the daemon is down",
                }
            )
            if succeeds and has_expired:
                record["phase"] = "Not Injected"
                for fault in self.list_active_faults():
                    fault.end = now if fault.name == metadata["name"] else None
            elif succeeds:
                record["phase"] = "Injected"
                self.faults.append(InjectedFault(metadata["name"], spec, pod, now))
                self._apply_pod_action(pod, spec.get("action"))

    def _apply_pod_action(self, pod, action):
        reasons = {"pod-kill": "Deleted", "container-kill": "Restart", "pod-failure": "Unhealthy"}
        if action in reasons:
            self.events.append({"time": self.clock(), "entity": pod, "reason": reasons[action]})
        if action == "pod-kill":
            del self.api.kinds["pods"]["shop", pod]
            self._replacement_count += 1
            self.add_pod(f"{pod.rpartition('-')[0]}-new{self._replacement_count}")

    def collect_snapshot(self, request, backends):
        period = request.resolve_period(backends.window, self.clock())
        pods = sorted(
            {name for _, name in self.api.kinds["pods"]} | {fault.pod for fault in self.faults}
        )
        times = [
            period.end - timedelta(seconds=offset)
            for offset in range(0, int(period.seconds) + 1, 5)
        ]
        rows = [
            (
                time,
                pod,
                family,
                family,
                baseline_value * (5 if self._is_elevated(pod, family, time) else 1),
            )
            for pod in pods
            for family, baseline_value in BASELINE_VALUES.items()
            for time in times
        ]
        workloads = [pod.rpartition("-")[0] for pod in pods]
        columns = ["time", "entity", "family", "metric", "value"]
        frames = {
            "instances": pl.DataFrame({"name": pods, "kind": "pod", "workload": workloads}),
            "metrics": pl.DataFrame(rows, columns, orient="row"),
        }
        if events := [event for event in self.events if period.is_in_range(event["time"])]:
            frames["events"] = pl.DataFrame(events)
        return tables.build_snapshot(period.start, period.onset, period.end, frames, self.sources)

    def _is_elevated(self, pod, family, time):
        return any(
            (fault.pod, fault.family) == (pod, family)
            and fault.start < time <= (fault.end or time) + self.symptom_lag
            and self.is_visible(fault)
            for fault in self.faults
        )
