"""Tests of the monitors that the operator creates for `autoMonitor`."""

import pytest

from cclh.operator.monitors.auto_monitors import AutoMonitorSynchronizer
from tests.support.monitor_harness import MONITORS


@pytest.fixture
def synchronize(api, client, configure):
    """A function that synchronizes once, and returns the keys of all monitors."""
    api.create_object("shop", namespace="", plural="namespaces", labels={"env": "prod"})
    api.create_object("payments", namespace="", plural="namespaces", labels={})

    def synchronize_monitors(selector="env=prod", is_owner=lambda namespace: True, **overrides):
        settings = configure(
            auto_monitor={"enabled": True, "namespaceSelector": selector}, **overrides
        )
        AutoMonitorSynchronizer(client, settings, is_owner).synchronize_monitors()
        return sorted(api.kinds[MONITORS])

    return synchronize_monitors


def test_monitors_follow_namespace_labels(api, synchronize):
    assert synchronize() == [("shop", "auto")]
    shop, payments = (body["metadata"] for body in api.kinds["namespaces"].values())
    shop["labels"], payments["labels"] = {}, {"env": "prod"}
    assert synchronize() == [("payments", "auto")]


@pytest.mark.parametrize("name", ["all", "auto"])
def test_monitor_of_user_is_kept_and_takes_precedence(api, synchronize, name):
    api.create_object(name, plural=MONITORS)
    assert synchronize() == synchronize("env=none") == [("shop", name)]


def test_automatic_monitor_is_replaced_while_user_has_one(api, synchronize):
    synchronize()
    api.create_object("all", plural=MONITORS)
    assert synchronize() == [("shop", "all")]
    api.kinds[MONITORS].clear()
    assert synchronize() == [("shop", "auto")]


def test_empty_selector_selects_all_watched_namespaces(synchronize):
    assert synchronize("") == [("payments", "auto"), ("shop", "auto")]


def test_unwatched_namespace_is_not_selected(synchronize):
    assert synchronize(watch_namespaces=["payments"]) == []


def test_release_on_standby_neither_creates_nor_deletes(synchronize):
    assert synchronize(is_owner=lambda namespace: False) == []
    synchronize()
    assert synchronize("env=none", lambda namespace: False) == [("shop", "auto")]


def test_monitor_is_owned_by_role_of_release(api, synchronize):
    role = api.create_object("cclh:ops:auto-monitors", namespace="", plural="clusterroles")
    synchronize()
    (owner,) = api.kinds[MONITORS]["shop", "auto"]["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["uid"]) == ("ClusterRole", role["metadata"]["uid"])
