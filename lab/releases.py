"""Installs the operator from its Helm chart, as a user would."""

import contextlib
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

from lab.cluster import ROOT, Cluster, make_resource, run_command, wait_until


def merge_values(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` merged in recursively."""
    result = dict(base)
    for key, value in changes.items():
        are_mappings = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merge_values(base[key], value) if are_mappings else value
    return result


class Release:
    """A Helm release of the operator.

    Its Deployment and Service are named `cclh`, or NAME-cclh if `name` is not the default. If
    `is_deferred`, it is not installed until `upgrade_chart` is called.
    """

    def __init__(
        self,
        cluster: Cluster,
        namespace: str,
        name: str = "cclh",
        *,
        is_deferred: bool = False,
        **values: Any,
    ) -> None:
        self.cluster, self.namespace, self.name = cluster, namespace, name
        repository, _, tag = cluster.image.rpartition(":")
        base = {"image": {"repository": repository, "tag": tag}, "backends": cluster.settings}
        if cluster.state:  # the image is large, so only these nodes have it
            base["training"] = {"nodeSelector": {"kubernetes.io/hostname": "node6"}}
            base["nodeSelector"] = {"kubernetes.io/hostname": "node1"}
        self.values = merge_values(base, values)
        cluster.apply_namespace(namespace, {"pod-security.kubernetes.io/enforce": "restricted"})
        if not is_deferred:
            self.upgrade_chart()

    def upgrade_chart(self, **changes: Any) -> None:
        """Upgrade the release with its install values, overridden by `changes`."""
        values = merge_values(self.values, changes)
        try:
            self.cluster.install_chart(ROOT / "charts" / "cclh", self.namespace, self.name, values)
        except RuntimeError as error:
            error.add_note(self.get_logs())
            raise

    @contextlib.contextmanager
    def scale_to_zero(self) -> Iterator[None]:
        """Stop the operator within the context, and wait until it is ready again on exit."""
        self.run_kubectl("scale", "deployment", "--replicas=0")
        try:
            self.wait_until_stopped()
            yield
        finally:
            self.run_kubectl("scale", "deployment", "--replicas=1")
            self.run_kubectl("rollout", "status", "deployment", "--timeout=300s")

    def wait_until_stopped(self) -> None:
        wait_until(lambda: not self.run_kubectl("get", "pods", "-o=name"), "the operator to stop")

    def run_kubectl(self, *arguments: object) -> str:
        """Run kubectl with a selector for this release's objects."""
        selector = f"--selector=app.kubernetes.io/instance={self.name}"
        return self.cluster.run_kubectl("--namespace", self.namespace, *arguments, selector)

    def get_logs(self) -> str:
        try:
            return self.run_kubectl("logs", "--tail=-1")
        except RuntimeError as error:
            return str(error)

    def diagnose_incident(
        self, namespace: str, name: str | None = None, **spec: Any
    ) -> dict[str, Any]:
        """Apply an incident, and return it once it is Ready or Stalled."""
        name = name or f"incident-{secrets.token_hex(3)}"
        self.cluster.apply_manifests(make_resource("RCAIncident", namespace, name, **spec))
        return self.wait_for_diagnosis(namespace, name)

    def wait_for_diagnosis(self, namespace: str, name: str) -> dict[str, Any]:
        """Return the incident once it is Ready or Stalled for its current generation."""

        def get_finished_incident() -> dict[str, Any] | None:
            incident: dict[str, Any] = self.cluster.get_json("rcaincident", name, "-n", namespace)
            is_finished = any(
                condition["type"] in ("Ready", "Stalled")
                and condition["status"] == "True"
                and condition["observedGeneration"] == incident["metadata"]["generation"]
                for condition in incident.get("status", {}).get("conditions", [])
            )
            return incident if is_finished else None

        try:
            return wait_until(get_finished_incident, f"the diagnosis of {namespace}/{name}", 240)
        except TimeoutError as error:
            error.add_note(
                self.cluster.run_kubectl("describe", "rcaincident", name, "-n", namespace)
            )
            error.add_note(self.get_logs())
            raise

    def uninstall_chart(self) -> None:
        namespace_flags = ("--namespace", self.namespace)
        run_command(
            "helm", "uninstall", self.name, *namespace_flags, "--ignore-not-found", "--wait"
        )
