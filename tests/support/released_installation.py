"""Installs the last released chart and operator, and has them store what an upgrade must keep."""

import subprocess
from dataclasses import dataclass

import yaml

from lab.cluster import ROOT, make_resource, run_command
from lab.releases import merge_values
from tests.support.operator_e2e import make_incident

COMMIT = (ROOT / "lab" / "released-commit").read_text().strip()
NAMESPACE = "upgraded"
# The image is only on the operator's node.
_VALUES = {
    "image": {"repository": "localhost/released"},
    "training": {"pods": 1, "nodeSelector": {"kubernetes.io/hostname": "node1"}},
}
_DATASETS = ROOT / "tests" / "compatibility" / "data" / "0.2.0" / "storage" / "shop" / "datasets"
_STORAGE_DIRECTORY = f"/var/lib/cclh/snapshots/{NAMESPACE}"


@dataclass(frozen=True)
class StoredState:
    """What a release has stored for NAMESPACE."""

    objects: dict  # the incidents and models, by KIND/NAME
    file_digests: dict  # by path in the operator's volume
    incident_schema: dict


def has_released_commit():
    """Whether the checkout has the released commit, which a shallow clone lacks."""
    command = ["git", "-C", ROOT, "cat-file", "-e", COMMIT]
    return subprocess.run(command, capture_output=True).returncode == 0


def install_released_chart(release, directory):
    """Install the released version as `release`, with its chart extracted into `directory`."""
    run_command("git", "-C", ROOT, "archive", f"--output={directory}/chart.tar", COMMIT, "charts")
    run_command("tar", "-C", directory, "-xf", directory / "chart.tar")
    released_keys = yaml.safe_load((directory / "charts/cclh/values.yaml").read_text())
    values = {key: value for key, value in release.values.items() if key in released_keys}
    values = merge_values(values, _VALUES)
    release.cluster.install_chart(
        directory / "charts/cclh", release.namespace, release.name, values
    )


def create_stored_state(release):
    """Have `release` promote a model, and diagnose one incident with each model."""
    cluster = release.cluster

    def run_kubectl(*arguments):
        return cluster.run_kubectl("--namespace", NAMESPACE, *arguments)

    def wait_for(resource, condition):
        try:
            run_kubectl("wait", resource, f"--for={condition}", "--timeout=240s")
        except RuntimeError as error:
            error.add_note(run_kubectl("describe", resource) + release.get_logs())
            raise

    run_kubectl("create", "deployment", "app", "--image=localhost/tools:lab", "--", "sleep", "inf")
    pod = _get_operator_pod(release)
    cluster.run_kubectl(
        "exec", "-n", release.namespace, pod, "--", "mkdir", "-p", _STORAGE_DIRECTORY
    )
    cluster.run_kubectl(
        "cp", _DATASETS, f"{release.namespace}/{pod}:{_STORAGE_DIRECTORY}/campaigns"
    )
    spec = {"datasets": ["first"], "epochs": 1, "promotion": "Always"}
    cluster.apply_manifests(make_resource("RCAModel", NAMESPACE, "tuned", **spec))
    run_kubectl("rollout", "status", "deployment/app", "--timeout=120s")
    cluster.apply_manifests(
        make_incident(NAMESPACE, "confirmed", model="shipped", confirmed={"culprit": "app"})
    )
    wait_for("rcamodel/tuned", "condition=Serving")
    cluster.apply_manifests(make_incident(NAMESPACE, "served"))
    wait_for("rcaincident/confirmed", "condition=Labelled")
    for name in ("confirmed", "served"):
        wait_for(f"rcaincident/{name}", "jsonpath={.status.notifications[0].state}=Sent")
    return read_stored_state(release)


def read_stored_state(release):
    cluster = release.cluster
    items = cluster.get_json("rcaincidents,rcamodels", "--namespace", NAMESPACE)["items"]
    digest_lines = cluster.run_kubectl(
        "exec", "--namespace", release.namespace, _get_operator_pod(release), "--",
        "find", _STORAGE_DIRECTORY, "-type", "f", "-exec", "sha256sum", "{}", "+",
    )  # fmt: skip
    (version,) = cluster.get_json("crd", "rcaincidents.cclh.dev")["spec"]["versions"]
    return StoredState(
        objects={f"{item['kind']}/{item['metadata']['name']}": item for item in items},
        file_digests={path: digest for digest, path in map(str.split, digest_lines.splitlines())},
        incident_schema=version["schema"]["openAPIV3Schema"],
    )


def _get_operator_pod(release):
    return release.run_kubectl("get", "pods", "-o=jsonpath={.items[0].metadata.name}")
