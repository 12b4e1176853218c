"""Runs the operator as a local process on the lab's network, to be signaled and measured."""

import json
import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import requests
from prometheus_client.parser import text_string_to_metric_families

from lab.cluster import BIN, ROOT, Cluster, wait_until

# The same thread limit as in the chart.
_THREADS = {"POLARS_MAX_THREADS": "2"}


def install_crds(cluster: Cluster) -> None:
    """Create the cclh CRDs that do not exist yet, and wait until all are established."""
    installed_crds = cluster.run_kubectl("get", "crds", "--output=name")
    for path in sorted((ROOT / "crds").glob("*.yaml")):
        if f"/{path.stem}." not in installed_crds:
            cluster.run_kubectl("create", "--filename", path)
    cluster.run_kubectl("wait", "--for=condition=Established", "--filename", ROOT / "crds")


class Operator:
    """An operator subprocess whose config, log and storage are in `directory`.

    `settings` is the config that the chart would render. `wrapper` is a command prefix.
    """

    def __init__(
        self,
        directory: Path,
        settings: Mapping[str, Any],
        env: Mapping[str, str] = {},
        wrapper: Sequence[str] = (),
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        with (
            socket.create_server(("127.0.0.1", 0)) as http_socket,
            socket.create_server(("127.0.0.1", 0)) as metrics_socket,
        ):
            self.ports = {
                "http": http_socket.getsockname()[1],
                "metrics": metrics_socket.getsockname()[1],
            }
        defaults = {"storage": str(directory / "store"), "host": "127.0.0.1", "ports": self.ports}
        (path := directory / "config.json").write_text(json.dumps({**defaults, **settings}))
        self._command = [*wrapper, str(BIN / "cclh"), "operator", "--config", str(path)]
        self._env, self._log = {**os.environ, **_THREADS, **env}, directory / "log"
        self.start_process()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop_process()

    def start_process(self) -> None:
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, env=self._env, stdout=log, stderr=log)

    def stop_process(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            self.process.wait(30)  # a pod's grace period
        except subprocess.TimeoutExpired:
            self.kill_process()

    def kill_process(self) -> None:
        self.process.kill()
        self.process.wait()

    def get_logs(self) -> str:
        return self._log.read_text()

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"the operator process has exited:\n{self.get_logs()}")
        try:
            return self._request_path("readyz").ok
        except requests.ConnectionError:
            return False

    def wait_until_ready(self) -> None:
        wait_until(self.is_ready, "the operator to be ready", 240)

    def get_metric(self, name: str) -> float:
        """Return the Prometheus metric `name`, summed over its labels."""
        families = text_string_to_metric_families(self._request_path("metrics").text)
        return sum(
            sample.value for family in families for sample in family.samples if sample.name == name
        )

    def get_memory_mib(self) -> float:
        return self.get_metric("process_resident_memory_bytes") / 2**20

    def _request_path(self, path: str) -> requests.Response:
        return requests.get(f"http://127.0.0.1:{self.ports['metrics']}/{path}", timeout=60)
