"""Tests of the value autoMonitor, and of the roles that own the operator's objects."""

import pytest

from tests.support.helm_chart import (
    get_operator_config,
    list_manifests,
    render_chart,
    requires_helm,
)

pytestmark = requires_helm


@pytest.mark.parametrize(
    ("selector", "expected_names"), [("", []), ("env=prod", ["cclh:ops:namespaces"])]
)
def test_namespaced_release_has_cluster_role_only_for_selector(selector, expected_names):
    auto_monitor = {"enabled": True, "namespaceSelector": selector}
    documents = render_chart(watchNamespaces=["shop"], autoMonitor=auto_monitor)
    roles = list_manifests(documents, "ClusterRole")
    assert [role["metadata"]["name"] for role in roles] == expected_names
    assert get_operator_config(documents).auto_monitor.namespace_selector == selector


@pytest.mark.parametrize("part", ["claims", "auto-monitors"])
def test_cluster_role_that_owns_objects_is_readable(part):
    name = f"cclh:ops:{part}"
    roles = list_manifests(render_chart(autoMonitor={"enabled": True}), "ClusterRole")
    (role,) = (role for role in roles if role["metadata"]["name"] == name)
    rule = role["rules"][-1]
    assert (rule["resources"], rule["resourceNames"]) == (["clusterroles"], [name])


def test_values_reused_from_earlier_release_disable_automatic_monitors():
    assert not get_operator_config(render_chart(autoMonitor=None)).auto_monitor.enabled
