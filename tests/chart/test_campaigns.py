"""Tests for the chart's campaign permissions and settings."""

import pytest

from tests.support.helm_chart import (
    get_operator_config,
    list_manifests,
    render_chart,
    requires_helm,
)

pytestmark = requires_helm


def list_roles_for_api_group(documents, group):
    return [
        role
        for role in list_manifests(documents, "Role") + list_manifests(documents, "ClusterRole")
        if any(group in rule["apiGroups"] for rule in role["rules"])
    ]


def test_chart_grants_no_chaos_mesh_permissions_by_default():
    documents = render_chart()
    assert not get_operator_config(documents).campaigns.enabled
    assert list_roles_for_api_group(documents, "chaos-mesh.org") == []


def test_chaos_mesh_permissions_use_separate_role_in_watched_namespaces():
    documents = render_chart(campaigns={"enabled": True}, watchNamespaces=["shop"])
    (role,) = list_roles_for_api_group(documents, "chaos-mesh.org")
    assert (role["kind"], role["metadata"]["namespace"]) == ("Role", "shop")
    assert role["metadata"]["name"].endswith(":chaos")
    assert get_operator_config(documents).campaigns.enabled


def test_no_role_permits_creating_campaigns():
    rules = [
        rule
        for role in list_roles_for_api_group(render_chart(), "cclh.dev")
        for rule in role["rules"]
    ]
    verbs = {
        verb for rule in rules if "rcacampaigns" in rule["resources"] for verb in rule["verbs"]
    }
    assert verbs == {"get", "list", "watch"}


@pytest.mark.parametrize(("storage", "is_durable"), [("volume", True), ("ephemeral", False)])
def test_storage_type_sets_is_storage_durable(storage, is_durable):
    assert (
        get_operator_config(render_chart(storage={"type": storage})).is_storage_durable
        == is_durable
    )


def test_role_permits_creating_only_the_kinds_that_campaigns_inject():
    documents = render_chart(campaigns={"enabled": True})
    (role,) = list_roles_for_api_group(documents, "chaos-mesh.org")
    (rule,) = (rule for rule in role["rules"] if "create" in rule["verbs"])
    kinds = ("stress", "network", "pod", "io", "dns", "http")
    assert set(rule["resources"]) == {f"{kind}chaos" for kind in kinds}
    assert set(rule["verbs"]) == {"list", "create", "delete"}
