"""Helpers that drive an RCACampaign in the lab, and the short campaign of the e2e tests."""

import contextlib
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from cclh.api import campaign
from cclh.operator.campaigns import chaos_mesh
from lab.cluster import ROOT, make_resource, run_command, wait_until
from lab.releases import Release
from lab.shops import Shop

_CHAOS_RESOURCES = "stresschaos,networkchaos,podchaos,httpchaos,dnschaos"


@dataclass
class Campaign:
    """A handle to the RCACampaign `namespace`/`name`, reconciled by `release`."""

    release: Release
    namespace: str
    name: str

    def run_kubectl(self, *arguments: object) -> str:
        return self.release.cluster.run_kubectl("--namespace", self.namespace, *arguments)

    def apply_spec(self, **spec: Any) -> None:
        manifest = make_resource(campaign.KIND.name, self.namespace, self.name, **spec)
        self.release.cluster.apply_manifests(manifest)

    def get_status(self) -> campaign.CampaignStatus:
        body = self.release.cluster.get_json(
            "rcacampaign", self.name, "--namespace", self.namespace
        )
        return campaign.CampaignStatus.model_validate(body["status"])

    def list_experiments(self) -> list[dict[str, Any]]:
        """Return the Chaos Mesh objects that belong to this campaign."""
        experiments = self.release.cluster.get_json(
            _CHAOS_RESOURCES, "--namespace", self.namespace
        )["items"]
        return [body for body in experiments if self.is_owner_of(body)]

    def is_owner_of(self, body: dict[str, Any]) -> bool:
        return bool(
            body["metadata"].get("annotations", {}).get(chaos_mesh.CAMPAIGN_ANNOTATION) == self.name
        )

    def wait_for_fault(self) -> None:
        injected = {"type": "AllInjected", "status": "True"}
        self.wait_for_condition(
            lambda: any(
                injected in body.get("status", {}).get("conditions", ())
                for body in self.list_experiments()
            ),
            "a fault",
        )

    def wait_for_condition(self, predicate: Callable[[], object], description: str) -> None:
        try:
            wait_until(predicate, description, 600)
        except TimeoutError as error:
            error.add_note(self.run_kubectl("describe", "rcacampaign", self.name))
            error.add_note(self.release.get_logs())
            raise


@dataclass
class ShortCampaign(Campaign):
    """A campaign of a healthy case, a network delay and a pod-kill.

    The operator is killed during the delay.
    """

    external_target: str = ""  # the pod targeted by a preceding external experiment
    killed_at: datetime | None = None
    # The last observed state of every Chaos Mesh object that the campaign created.
    experiments: list[dict[str, Any]] = field(default_factory=list)

    def run_to_completion(self, shop: Shop) -> None:
        self.release.cluster.apply_namespace(
            self.namespace, {campaign.OPT_IN_LABEL: campaign.OPT_IN_VALUE}
        )
        with self._record_experiments("networkchaos"), self._record_experiments("podchaos"):
            self._start_external_experiment(shop)
            self.apply_spec(
                selector="app=payment",
                faults=["network-delay", "pod-kill"],
                maxFaults=2,
                timings={"baselineSeconds": 20, "faultSeconds": 20, "settleSeconds": 5},
            )
            self.wait_for_fault()
            self._kill_operator()
            self.wait_for_condition(
                lambda: self.get_status().is_condition_true("Ready"), "the campaign's end"
            )

    @contextlib.contextmanager
    def _record_experiments(self, plural: str) -> Iterator[None]:
        command = ["kubectl", "get", plural, "-n", self.namespace, "-w", r'-o=jsonpath={@}{"\n"}']
        with tempfile.TemporaryFile() as watch_output:
            with subprocess.Popen(command, stdout=watch_output) as process:
                try:
                    yield
                finally:
                    process.terminate()
            watch_output.seek(0)
            latest = {body["metadata"]["uid"]: body for body in map(json.loads, watch_output)}
        self.experiments += filter(self.is_owner_of, latest.values())

    def _start_external_experiment(self, shop: Shop) -> None:
        (self.external_target,) = shop.list_pods("shipping")
        delay = {"action": "delay", "delay": {"latency": "200ms"}, "duration": "20s"}
        self.release.cluster.apply_manifests(
            {
                "apiVersion": chaos_mesh.NETWORK_CHAOS.api_version,
                "kind": chaos_mesh.NETWORK_CHAOS.name,
                "metadata": {"namespace": self.namespace, "name": "external"},
                "spec": {
                    "mode": "one",
                    "selector": {"labelSelectors": {"app": "shipping"}},
                    **delay,
                },
            }
        )

    def _kill_operator(self) -> None:
        """Send SIGKILL to the operator, so that it cannot clean up. The kubelet restarts it."""
        (pod,) = json.loads(self.release.run_kubectl("get", "pods", "--output=json"))["items"]
        script = ROOT / "lab" / "fault.sh"
        run_command(
            "env", f"NS={self.release.namespace}", script, pod["metadata"]["name"], 0, "kill"
        )
        self.killed_at = datetime.now(UTC)
