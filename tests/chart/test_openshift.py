"""OpenShift's restricted-v2 rejects a user or group outside the namespace's range."""

import json

import pytest
import yaml

from tests.support.helm_chart import (
    get_manifest,
    requires_helm,
    run_helm,
)

pytestmark = requires_helm
OPENSHIFT = "--api-versions=security.openshift.io/v1"
BASE_CONTEXT = {
    "runAsNonRoot": True,
    "fsGroupChangePolicy": "OnRootMismatch",
    "seccompProfile": {"type": "RuntimeDefault"},
}


@pytest.mark.parametrize(
    ("flag", "overrides", "expected_ids"),
    [
        ("", {}, {"runAsUser": 65532, "runAsGroup": 65532, "fsGroup": 65532}),
        (OPENSHIFT, {}, {}),
        (OPENSHIFT, {"runAsUser": None, "runAsGroup": None, "fsGroup": None}, {}),
        (OPENSHIFT, {"runAsUser": 1000680000}, {"runAsUser": 1000680000}),
    ],
)
def test_pods_omit_the_default_ids_only_on_openshift(flag, overrides, expected_ids):
    result = run_helm(f"template cclh {flag}", {"podSecurityContext": overrides})
    assert result.returncode == 0, result.stderr
    documents = list(filter(None, yaml.load_all(result.stdout, yaml.CSafeLoader)))
    config = json.loads(get_manifest(documents, "ConfigMap")["data"]["config.json"])
    for template in (
        get_manifest(documents, "Deployment")["spec"]["template"],
        config["training"]["pod"],
    ):
        assert template["spec"]["securityContext"] == BASE_CONTEXT | expected_ids
