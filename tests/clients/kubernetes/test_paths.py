"""Tests for the URL paths of Kubernetes resources."""

import pytest

from cclh.clients.kubernetes.paths import build_resource_path


@pytest.mark.parametrize(
    ("arguments", "expected_path"),
    [
        (("v1", "nodes", None), "/api/v1/nodes"),
        (("batch/v1", "jobs", "a", "b", "status"), "/apis/batch/v1/namespaces/a/jobs/b/status"),
        (("v1", "services", "a", "b:80", "proxy"), "/api/v1/namespaces/a/services/b:80/proxy"),
        (("v1", "pods", "a/b", "c?d"), "/api/v1/namespaces/a%2Fb/pods/c%3Fd"),
    ],
)
def test_build_resource_path_returns_encoded_path(arguments, expected_path):
    assert build_resource_path(*arguments) == expected_path
