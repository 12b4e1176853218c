"""Deploys the components of lab/webapp/manifests in a new namespace."""

import secrets
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from lab.cluster import ROOT, Cluster, run_command, wait_until
from lab.releases import merge_values
from lab.scenarios.catalog import DIRECTORY
from lab.scenarios.traffic import Traffic

_MANIFESTS = ROOT / "lab" / "webapp" / "manifests"
# The routes and the requests per second of each component that has an Ingress.
_LOADS = {
    "web": ((("GET", "/products"), ("GET", "/orders"), ("POST", "/checkout")), 2),
    "hotrod": ((("GET", "/dispatch?customer=123"), ("GET", "/dispatch?customer=392")), 0.7),
}
_TOOLS_NODES = {"key": "lab.cclh.dev/tools", "operator": "DoesNotExist"}
_POD_DEFAULTS = {
    "automountServiceAccountToken": False,
    "enableServiceLinks": False,
    "terminationGracePeriodSeconds": 5,
    "affinity": {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": [_TOOLS_NODES]}]
            }
        }
    },
}
_CONTAINER_DEFAULTS = {
    "resources": {
        "requests": {"cpu": "10m", "memory": "16Mi"},
        "limits": {"cpu": "500m", "memory": "256Mi"},
    }
}


def load_manifests(component: str) -> list[dict[str, Any]]:
    """Return the objects of `component`, with the labels and defaults that all workloads share."""
    manifests = list(yaml.safe_load_all((_MANIFESTS / f"{component}.yaml").read_text()))
    for manifest in manifests:
        labels = {"app": manifest["metadata"]["name"]}
        if manifest["kind"] == "CronJob":
            template = manifest["spec"]["jobTemplate"]["spec"]["template"]
        elif manifest["kind"] in ("Deployment", "StatefulSet"):
            manifest["spec"]["selector"] = {"matchLabels": labels}
            template = manifest["spec"]["template"]
        else:
            continue
        template["metadata"] = {"labels": labels}
        template["spec"] = pod = _POD_DEFAULTS | template["spec"]
        pod["containers"] = [
            merge_values(_CONTAINER_DEFAULTS, container) for container in pod["containers"]
        ]
    return manifests


class Application:
    """A namespace with `components`. Its name is random, so it gives a diagnosis no hint."""

    def __init__(self, cluster: Cluster, components: Sequence[str]) -> None:
        self.cluster, self.components = cluster, components
        self.namespace = f"store-{secrets.token_hex(3)}"
        self._directory = Path(tempfile.mkdtemp(prefix=self.namespace))

    def deploy_components(self) -> None:
        self.run_kubectl("create", "namespace", self.namespace)
        if "payments" in self.components:
            self.run_script("issue_certificate payments 30")
        manifests = [manifest for name in self.components for manifest in load_manifests(name)]
        # nginx resolves Services, and api reads its optional ConfigMaps, only at start.
        manifests.sort(key=lambda manifest: manifest["kind"] not in ("Service", "ConfigMap"))
        self.run_kubectl("apply", "--filename", "-", stdin=yaml.safe_dump_all(manifests))

    def wait_for_workloads(self) -> None:
        self.run_kubectl("rollout", "status", "deployments,statefulsets", "--timeout=300s")

    def start_traffic(self) -> Traffic:
        traffic = Traffic(self.resolve_ingress(), *_LOADS[self.components[0]])
        try:
            wait_until(
                lambda: [outcome.is_success for outcome in traffic.outcomes[-3:]] == [True] * 3,
                f"three requests to {self.namespace} to succeed",
            )
        except TimeoutError:
            traffic.stop_requests()
            raise
        return traffic

    def resolve_ingress(self) -> str | None:
        """Return the address of the Ingress's Service, if it exists: the lab has no controller."""
        objects = self.cluster.get_json("ingresses,services", "--namespace", self.namespace)
        ingress, *services = objects["items"]
        backend = ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]
        for service in services:
            if service["metadata"]["name"] == backend["name"]:
                return f"{service['spec']['clusterIP']}:{backend['port']['number']}"
        return None

    def run_kubectl(self, *arguments: object, stdin: str | None = None) -> str:
        return self.cluster.run_kubectl("--namespace", self.namespace, *arguments, stdin=stdin)

    def run_script(self, script: str) -> None:
        """Run `script` after functions.sh. Raises RuntimeError on a non-zero exit code."""
        variables = f"NS={self.namespace}", f"LAB_DIRECTORY={ROOT / 'lab'}"
        functions = f"BASH_ENV={DIRECTORY / 'functions.sh'}"
        command = "bash", "-c", f"unset BASH_ENV\n{script}"
        run_command("env", "--chdir", self._directory, *variables, functions, *command)

    def delete_namespace(self) -> None:
        self.run_script(
            'stop_faults; kubectl delete namespace "$NS" --wait=false --ignore-not-found'
        )
        shutil.rmtree(self._directory)
