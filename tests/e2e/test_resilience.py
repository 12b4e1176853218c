"""Failure handling of an operator process that runs with the chart's RBAC permissions.

It reaches the real API server and backends through fault-injecting proxies. Its namespace has one
pod that never starts, because the verdict is irrelevant to these tests.
"""

import collections
import contextlib
import json
import secrets
import signal
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
import requests
import yaml

from cclh.diagnosis.checks.state.times import GRACE_SECONDS, find_creation_time, get_age
from cclh.storage import snapshot_store
from cclh.storage.settings import RetentionSettings
from lab import processes
from lab.cluster import ADDRESS, ROOT, run_command, wait_until
from lab.kubeconfigs import write_kubeconfig
from lab.proxy import FaultyProxy
from lab.shops import generate_namespace_name
from tests.support.operator_e2e import CHART, BlockingProxy, get_condition, make_incident
from tests.support.webhook_server import FakeWebhookServer

pytestmark = pytest.mark.disruptive


class Installation:
    """One release's namespace, proxies and webhook."""

    def __init__(self, lab, directory, stack):
        self.lab, self.directory, self.namespace = lab, directory, generate_namespace_name()
        lab.apply_namespace(self.namespace)
        stack.callback(lab.run_kubectl, "delete", "namespace", self.namespace, "--wait=false")
        self.apply_rbac()
        self.issue_token("first")
        spec = {"schedulerName": "none", "serviceAccountName": "cclh"}
        spec["containers"] = [{"name": "app", "image": "localhost/none"}]
        metadata = {"namespace": self.namespace, "name": "app"}
        lab.apply_manifests({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

        ca_path = str(lab.state / "pki" / "ca.crt")
        self.api = stack.enter_context(FaultyProxy(f"https://{ADDRESS}:6443", verify=ca_path))
        self.blocking_proxy = BlockingProxy(lab.prometheus)
        stack.callback(self.blocking_proxy.shutdown)
        urls = {"prometheus": self.blocking_proxy.url, "jaeger": lab.jaeger, "loki": lab.loki}
        self.backends = {name: stack.enter_context(FaultyProxy(url)) for name, url in urls.items()}
        self.chat = stack.enter_context(contextlib.closing(FakeWebhookServer()))
        (directory / "chat").mkdir()
        (directory / "chat" / "url").write_text(self.chat.url)
        user = {"tokenFile": str(directory / "token")}
        write_kubeconfig(directory / "kubeconfig", {"server": self.api.url}, user)

    def run_kubectl(self, *arguments, stdin=None):
        return self.lab.run_kubectl("--namespace", self.namespace, *arguments, stdin=stdin)

    def apply_rbac(self):
        namespace_flags = (
            f"--namespace={self.namespace}",
            f"--set=watchNamespaces={{{self.namespace}}}",
        )
        rendered = run_command(
            "helm", "template", "cclh", CHART, *namespace_flags, "--set=crds.install=false"
        )
        kinds = ("ServiceAccount", "Role", "RoleBinding")
        self.lab.apply_manifests(
            *(
                document
                for document in yaml.safe_load_all(rendered)
                if document and document["kind"] in kinds
            )
        )

    def issue_token(self, name):
        """Write a service account token that is valid until the Secret `name` is deleted."""
        self.lab.apply_secret(self.namespace, name)
        bound = ("--bound-object-kind=Secret", f"--bound-object-name={name}")
        (self.directory / "new-token").write_text(
            self.run_kubectl("create", "token", "cclh", *bound)
        )
        (self.directory / "new-token").replace(self.directory / "token")

    def start_operator(self, pod, wrapper=()):
        hook = {"name": "team", "format": "generic", "secretDir": str(self.directory / "chat")}
        backends = {name: {"url": proxy.url} for name, proxy in self.backends.items()}
        settings = {
            "service": {"namespace": self.namespace, "name": "cclh"},
            "watchNamespaces": [self.namespace],
            "storage": str(self.directory / "store"),
            "backends": {**backends, "limits": {"requestSeconds": 8, "sourceSeconds": 10}},
            "notifications": [hook],
            "workers": 4,
        }
        env = {"KUBECONFIG": str(self.directory / "kubeconfig"), "CCLH_POD": pod}
        return processes.Operator(self.directory / pod, settings, env, wrapper)

    def apply_incident(self, name=None, **spec):
        name = name or f"incident-{secrets.token_hex(3)}"
        self.lab.apply_manifests(make_incident(self.namespace, name, **spec))
        return name

    def apply_blocked_incident(self):
        """Create an incident whose collection blocks until `blocking_proxy.open` is set."""
        self.blocking_proxy.open.clear()
        self.blocking_proxy.reached.clear()
        name = self.apply_incident()
        assert self.blocking_proxy.reached.wait(120)
        return name

    def get_incident(self, name):
        return self.lab.get_json("rcaincident", name, "-n", self.namespace)

    def count_messages(self):
        return collections.Counter(message["incident"]["name"] for message in self.chat.received)

    def wait_for_delivery(self, name, delivery_states=("Sent",)):
        """Wait until incident `name` is Ready and its notification is in `delivery_states`."""

        def get_delivered_incident():
            incident = self.get_incident(name)
            ready, status = get_condition(incident, "Ready"), incident["status"]
            is_current = ready.get("observedGeneration") == incident["metadata"]["generation"]
            is_ready = is_current and ready["status"] == "True"
            return is_ready and status["notifications"][0]["state"] in delivery_states and incident

        return wait_until(get_delivered_incident, f"the diagnosis of {name}", 180)

    def clear_faults(self):
        for proxy in (self.api, *self.backends.values()):
            proxy.fault, proxy.path_pattern = None, ""
        self.blocking_proxy.open.set()
        self.chat.response_allowed.set()

    def assert_consistent(self):
        """Assert that no stored snapshot is missing or partial, and no message is duplicated."""
        snapshots = snapshot_store.SnapshotStore(self.directory / "store", RetentionSettings())
        for incident in self.lab.get_json("rcaincidents", "-n", self.namespace)["items"]:
            if stored_snapshot := incident["status"].get("snapshot"):
                assert snapshots.load_snapshot(stored_snapshot["key"]).instances[
                    "name"
                ].to_list() == ["app"]
        assert {path.suffix for path in (self.directory / "store").glob("*/*")} <= {".zip"}
        assert set(self.count_messages().values()) <= {1}


@pytest.fixture(scope="module")
def isolated_lab(lab, uninstalled_operator):
    """The lab, without the cluster-wide release, which would also reconcile here."""
    processes.install_crds(lab)
    return lab


@pytest.fixture(scope="module")
def shared_installation(isolated_lab, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        installation = Installation(isolated_lab, tmp_path_factory.mktemp("site"), stack)
        installation.operator = stack.enter_context(installation.start_operator("first"))
        yield installation


@pytest.fixture
def installation(shared_installation):
    operator = shared_installation.operator
    if operator.process.poll() is not None:
        operator.start_process()
    operator.wait_until_ready()
    log_offset = len(operator.get_logs())
    yield shared_installation
    shared_installation.clear_faults()
    print(logs := operator.get_logs()[log_offset:])
    assert "Traceback" not in logs
    shared_installation.assert_consistent()


def test_incidents_in_every_phase_recover_after_operator_kill(installation):
    def count_status_writes(name):
        return sum(f"/{name}/status" in line for line in installation.api.requests)

    installation.chat.response_allowed.clear()
    installation.apply_incident("sending")
    wait_until(lambda: installation.count_messages()["sending"], "the message")
    saving = installation.apply_blocked_incident()
    installation.api.path_pattern, installation.api.fault = f"/({saving}|starting)/status", "hang"
    installation.blocking_proxy.open.set()
    wait_until(lambda: count_status_writes(saving) > 1, "the final status write")
    collecting = installation.apply_blocked_incident()
    installation.apply_incident("starting")
    wait_until(lambda: count_status_writes("starting"), "the first write")
    installation.apply_incident("waiting")
    installation.operator.kill_process()
    installation.clear_faults()
    installation.operator.start_process()

    for name in (saving, collecting):
        assert installation.wait_for_delivery(name)["status"]["run"]["attempts"] > 1
    installation.wait_for_delivery("starting")
    installation.wait_for_delivery("waiting", delivery_states=("Sent", "Unknown"))
    installation.wait_for_delivery("sending", delivery_states=("Unknown",))


def test_frozen_operator_is_replaced_and_exits_without_writing(installation):
    with installation.start_operator("second") as second:
        wait_until(lambda: "is held by first" in second.get_logs(), "the second operator to wait")
        name = installation.apply_blocked_incident()
        assert not second.is_ready()
        installation.operator.process.send_signal(signal.SIGSTOP)
        installation.clear_faults()
        incident = installation.wait_for_delivery(name)
        log_length = len(installation.operator.get_logs())
        installation.operator.process.send_signal(signal.SIGCONT)
        assert installation.operator.process.wait(120) != 0
        assert (
            "another operator has taken the Lease" in installation.operator.get_logs()[log_length:]
        )
        assert installation.get_incident(name) == incident
        assert installation.count_messages()[name] == 1

        # As in an upgrade: the operator finishes its work in progress, then releases the Lease.
        name = installation.apply_blocked_incident()
        second.process.terminate()
        installation.clear_faults()
        assert second.process.wait(120) == 0
    assert (
        "holderIdentity"
        not in installation.lab.get_json("lease", "cclh", "-n", installation.namespace)["spec"]
    )
    installation.operator.start_process()
    installation.wait_for_delivery(name)


def test_operator_recovers_after_api_server_restart(installation):
    during = installation.apply_blocked_incident()
    pid = (installation.lab.state / "cp" / "kube-apiserver.pid").read_text().strip()
    run_command(ROOT / "lab" / "lab.sh", "on", "cp", "sh", "-c", f"kill -KILL {int(pid)}")
    installation.clear_faults()
    readiness_command = ["kubectl", "get", "--raw=/readyz"]
    wait_until(
        lambda: not subprocess.run(readiness_command, capture_output=True).returncode,
        "the API server",
        240,
    )
    installation.wait_for_delivery(during)
    installation.wait_for_delivery(installation.apply_incident())
    assert installation.operator.is_ready()


def test_hung_watch_is_replaced_after_token_expiry(installation):
    installation.wait_for_delivery(installation.apply_incident())
    old_token = (installation.directory / "token").read_text().strip()
    installation.api.path_pattern, installation.api.fault = "watch=true", "hang"
    unseen = installation.apply_incident()
    installation.issue_token("second")
    installation.run_kubectl("delete", "secret", "first")

    def is_token_rejected():
        headers = {"Authorization": f"Bearer {old_token}"}
        return (
            requests.get(f"{installation.api.url}/api", headers=headers, timeout=30).status_code
            == 401
        )

    wait_until(is_token_rejected, "the old token to be rejected")
    assert not get_condition(installation.get_incident(unseen), "Ready")
    installation.clear_faults()
    installation.wait_for_delivery(unseen)
    assert installation.operator.is_ready()


@pytest.mark.parametrize("fault", ["hang", "500", "half"])
def test_failing_backend_is_reported_in_conditions(installation, fault):
    installation.backends["jaeger"].fault = installation.backends["loki"].fault = fault
    incident = installation.wait_for_delivery(installation.apply_incident())
    assert "Jaeger" in get_condition(incident, "TracesCollected")["message"]
    assert get_condition(incident, "LogsCollected")["reason"] == "Unavailable"

    installation.backends["prometheus"].fault = fault
    name = installation.apply_incident()
    wait_until(
        lambda: (
            get_condition(installation.get_incident(name), "Ready").get("reason")
            == "PrometheusUnavailable"
        ),
        "the failure condition",
    )
    installation.run_kubectl("delete", "rcaincident", name)


def test_edit_or_deletion_during_diagnosis_is_handled(installation):
    edited = installation.apply_blocked_incident()
    installation.apply_incident(edited, selector="app!=none")
    installation.clear_faults()
    assert installation.wait_for_delivery(edited)["status"]["observedGeneration"] == 2

    deleted = installation.apply_blocked_incident()
    installation.run_kubectl("delete", "rcaincident", deleted)
    installation.clear_faults()
    wait_until(
        lambda: not installation.operator.get_metric("cclh_queued_objects"), "the work to end"
    )
    assert (installation.count_messages()[edited], installation.count_messages()[deleted]) == (1, 0)


def test_status_over_etcd_size_limit_stalls_incident(installation):
    # The report URL contains the name twice, so only the final status is too large.
    incident = make_incident(installation.namespace, name := "a" * 253, suspend=True)
    prefix = ".".join(["x" * 60] * 4)
    incident["metadata"]["labels"] = {f"{prefix}/{n:063}": "x" * 63 for n in range(3700)}
    installation.run_kubectl("create", "--filename=-", stdin=json.dumps(incident))
    installation.run_kubectl(
        "wait", "rcaincident", name, "--for=condition=Ready=False", "--timeout=120s"
    )

    def set_padding(length, **spec):
        patch = {"metadata": {"annotations": {"padding": "x" * length}}, "spec": spec}
        patch_flags = ("--type=merge", "--patch-file=/dev/stdin", "--output=name")
        installation.run_kubectl(
            "patch", "rcaincident", name, *patch_flags, stdin=json.dumps(patch)
        )

    accepted_length, rejected_length = 0, 250_000
    while rejected_length - accepted_length > 100:
        try:
            set_padding(middle := (accepted_length + rejected_length) // 2)
            accepted_length = middle
        except RuntimeError as error:
            assert "too large" in str(error)
            rejected_length = middle
    # Only then does the diagnosis report that the pod is not scheduled.
    pod = installation.lab.get_json("pod", "app", "-n", installation.namespace)
    wait_until(
        lambda: get_age(find_creation_time(pod), datetime.now(UTC)) > GRACE_SECONDS + 1,
        "the pod's age to exceed GRACE_SECONDS",
    )
    set_padding(accepted_length - 900, suspend=False)
    stalled = wait_until(
        lambda: get_condition(installation.get_incident(name), "Stalled"), "the failure condition"
    )
    assert stalled["reason"] == "StatusTooLarge"
    assert "scheduler none has not processed its pod" in stalled["message"]
    installation.run_kubectl("delete", "rcaincident", name)


def test_full_disk_of_second_release_does_not_affect_first(installation, tmp_path):
    with contextlib.ExitStack() as stack:
        other = Installation(installation.lab, tmp_path, stack)
        (disk := tmp_path / "store").mkdir()
        script = 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"'
        wrapper = ["unshare", "--mount", "sh", "-c", script, str(disk)]
        operator = stack.enter_context(other.start_operator("other", wrapper))
        before = other.wait_for_delivery(other.apply_incident())["status"]["snapshot"]["key"]

        mounted_disk = Path(f"/proc/{operator.process.pid}/root{disk}")
        with pytest.raises(OSError, match="No space"):
            (mounted_disk / "filler").write_bytes(bytes(2**20))
        stored = get_condition(other.wait_for_delivery(other.apply_incident()), "Stored")
        assert stored["reason"] == "StorageUnavailable" and "No space" in stored["message"]
        assert [path.name for path in mounted_disk.glob("*/*")] == [f"{Path(before).name}.zip"]
        assert (
            get_condition(installation.wait_for_delivery(installation.apply_incident()), "Stored")[
                "status"
            ]
            == "True"
        )

        (mounted_disk / "filler").unlink()
        assert (
            get_condition(other.wait_for_delivery(other.apply_incident()), "Stored")["status"]
            == "True"
        )
        assert list(other.count_messages().values()) == [1, 1, 1]
