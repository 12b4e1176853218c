"""Renders the Helm chart, and extracts manifests and the operator's configuration from it."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from cclh.operator import config

ROOT = Path(__file__).resolve().parents[2]
LAB_TOOLS = Path.home() / ".cache/rcalab/tools/bin"
HELM = shutil.which("helm", path=f"{os.environ['PATH']}{os.pathsep}{LAB_TOOLS}")
requires_helm = pytest.mark.skipif(not HELM, reason="needs helm")


def run_helm(arguments, values):
    """Run `helm` with the space-separated `arguments` on the chart, in namespace ops."""
    command = [HELM, *arguments.split(), ROOT / "charts/cclh", "--namespace=ops", "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render_chart(**values):
    """Return the manifests for `values`. The caller may modify them."""
    output = _render_cached(json.dumps(values))
    return [document for document in yaml.load_all(output, yaml.CSafeLoader) if document]


@functools.cache
def _render_cached(values_json):
    process = run_helm("template cclh", json.loads(values_json))
    assert process.returncode == 0, process.stderr
    return process.stdout


def list_manifests(documents, kind):
    return [document for document in documents if document["kind"] == kind]


def get_manifest(documents, kind):
    """Return the only manifest of `kind`."""
    (manifest,) = list_manifests(documents, kind)
    return manifest


def get_operator_pod_spec(documents):
    return get_manifest(documents, "Deployment")["spec"]["template"]["spec"]


def get_operator_config(documents):
    config_json = get_manifest(documents, "ConfigMap")["data"]["config.json"]
    return config.OperatorConfig.model_validate_json(config_json)
