"""A kubectl and Helm client for the cluster that tests and recordings run against."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
ADDRESS = "10.77.0.1"  # of the lab's servers, and of test servers as reached from pods
SPARE_NODE = "node5"

# Shorter than the product's default windows, because a shop is only minutes old at fault onset.
WARM_UP_SECONDS = 45
BASELINE_SECONDS = 150
FAULT_SECONDS = 90


def run_command(*command: object, stdin: str | None = None) -> str:
    """Run `command` and return its stdout. Raises RuntimeError on a non-zero exit code."""
    argv = [str(argument) for argument in command]
    completed = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=600)
    if completed.returncode:
        raise RuntimeError(f"{' '.join(argv)}: exit {completed.returncode}\n{completed.stderr}")
    return completed.stdout


def run_cclh(*arguments: object) -> str:
    return run_command(BIN / "cclh", *arguments)


def make_resource(kind: str, namespace: str, name: str, /, **spec: Any) -> dict[str, Any]:
    """Return the manifest of one of cclh's custom resources."""
    metadata = {"namespace": namespace, "name": name}
    return {"apiVersion": "cclh.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}


def wait_until[T](
    predicate: Callable[[], T | None], description: str, timeout_seconds: float = 120
) -> T:
    """Poll `predicate` every second and return its first truthy result.

    Raises TimeoutError, naming `description`, after `timeout_seconds`.
    """
    deadline = time.monotonic() + timeout_seconds
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_seconds} s for {description}")
        time.sleep(1)
    return value


@dataclass(frozen=True)
class Cluster:
    """The cluster under test: its operator image, shop chart values and backend URLs."""

    state: Path | None  # the lab's state directory; None on any other cluster
    image: str
    shop_values: Mapping[str, Any]
    prometheus: str
    jaeger: str
    loki: str

    @classmethod
    def from_environment(cls) -> Cluster | None:
        """Return the cluster described by the E2E_ variables, the lab of `lab.sh run`, or None."""
        env = os.environ
        if "E2E_IMAGE" in env:
            shop = {
                "image": env["E2E_SHOP_IMAGE"],
                "databaseImage": env.get("E2E_REDIS_IMAGE", "redis:7"),
                "zipkinEndpoint": env["E2E_ZIPKIN"],
            }
            urls = (env[f"E2E_{name}"] for name in ("PROMETHEUS", "JAEGER", "LOKI"))
            return cls(None, env["E2E_IMAGE"], shop, *urls)
        if "STATE" in env and Path(env["STATE"], ".lab").exists():
            urls = (f"http://{ADDRESS}:{port}" for port in (9090, 16686, 3100))
            return cls(Path(env["STATE"]), "localhost/cclh:lab", {}, *urls)
        return None

    @property
    def settings(self) -> dict[str, Any]:
        """The collector settings, for a settings file or the chart's `backends` value."""
        return {
            "prometheus": {"url": self.prometheus},
            "jaeger": {"url": self.jaeger},
            "loki": {"url": self.loki},
            "window": {
                "baselineSeconds": BASELINE_SECONDS,
                "lookbackSeconds": BASELINE_SECONDS + FAULT_SECONDS,
            },
        }

    def run_kubectl(self, *arguments: object, stdin: str | None = None) -> str:
        return run_command("kubectl", *arguments, stdin=stdin)

    def get_json(self, *arguments: object) -> Any:
        """Return the parsed output of `kubectl get ARGUMENTS --output json`."""
        return json.loads(self.run_kubectl("get", *arguments, "--output", "json"))

    def apply_manifests(self, *manifests: Mapping[str, Any]) -> None:
        self.run_kubectl("apply", "--filename", "-", stdin=yaml.safe_dump_all(manifests))

    def apply_namespace(self, name: str, labels: Mapping[str, str] = {}) -> None:
        metadata = {"name": name, "labels": dict(labels)}
        self.apply_manifests({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def apply_secret(self, namespace: str, name: str, **data: str) -> None:
        metadata = {"namespace": namespace, "name": name}
        self.apply_manifests(
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}
        )

    def export_kubeconfig(self, path: Path, namespace: str, service_account: str) -> Path:
        """Write a kubeconfig with a new token of `service_account` to `path`, and return `path`."""
        config = json.loads(self.run_kubectl("config", "view", "--flatten", "--minify", "-o=json"))
        token = self.run_kubectl("create", "token", service_account, "--namespace", namespace)
        config["users"][0]["user"] = {"token": token.strip()}
        config["contexts"][0]["context"]["namespace"] = namespace
        path.write_text(json.dumps(config))
        return path

    def install_chart(
        self, chart: Path, namespace: str, name: str, values: Mapping[str, Any]
    ) -> None:
        """Install or upgrade the Helm release `name`, and wait until it is ready."""
        namespace_flags = ("--namespace", namespace, "--create-namespace")
        install_flags = ("--install", "--reset-values", "--wait", "--values", "-")
        run_command(
            "helm",
            "upgrade",
            name,
            chart,
            *namespace_flags,
            *install_flags,
            stdin=json.dumps(values),
        )

    def wait_for_jaeger_queue(self) -> None:
        """Return once the lab's Jaeger has stored the spans that it has acknowledged so far."""
        if not self.state:
            return

        def count_spans(*metric_names: str) -> float:
            text = requests.get(f"http://{ADDRESS}:14269/metrics", timeout=60).text
            return sum(
                sample.value
                for family in text_string_to_metric_families(text)
                for sample in family.samples
                if sample.name in metric_names
            )

        received_count = count_spans("jaeger_spans_received_total")
        if dropped_count := count_spans("jaeger_spans_dropped_total"):
            raise RuntimeError(
                f"Jaeger dropped {dropped_count:g} spans; see --collector.queue-size"
            )
        wait_until(
            lambda: (
                count_spans("jaeger_spans_saved_by_svc_total", "jaeger_spans_rejected_total")
                >= received_count
            ),
            "Jaeger to store the spans in its queue",
        )

    def set_rules(self, rules: Mapping[str, Any]) -> None:
        """Replace the rules of the lab's Prometheus, whose alerts go to its Alertmanager."""
        self._reload_config("rules/rules.yml", rules, 9090)

    def set_alertmanager(self, config: Mapping[str, Any]) -> None:
        self._reload_config("alertmanager.yml", config, 9093)

    def _reload_config(self, relative_path: str, content: Mapping[str, Any], port: int) -> None:
        assert self.state
        (self.state / "cp" / relative_path).write_text(yaml.safe_dump(content))
        response = requests.post(f"http://{ADDRESS}:{port}/-/reload", timeout=30)
        assert response.ok, response.text
