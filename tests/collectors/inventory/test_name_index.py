"""Tests for resolving names and addresses in the inventory."""

import pytest

from cclh.collectors.inventory.name_index import Pod
from tests.support import kubernetes_objects


@pytest.mark.parametrize(
    ("address", "expected_callee"),
    [
        ("basket", "cart"),
        ("Basket:8080", "cart"),
        ("basket.shop", "cart"),
        ("http://me:secret@basket.shop.svc.cluster.local.:80/x?y", "cart"),
        ("dns:///basket.shop.svc:9000", "cart"),
        ("10.96.0.7:80", "cart"),
        ("cartservice", "cart"),
        ("10.0.0.2", "web"),
        ("fd00::4", "db"),
        ("[fd00::4]:5432", "db"),
        ("db-0.db", "db"),
        ("db-0.db.shop.svc.cluster.local", "db"),
        ("db.bank.svc.cluster.local", "db.bank"),
        ("https://api.example.com/v1", "api.example.com"),
        ("node1", "node1 (external)"),
        ("localhost:6379", None),
        ("http://[bad", None),
        ("Server=db;Password=hunter2", None),
        ("<b>\x1b[31m", None),
    ],
)
def test_address_resolves_to_workload_or_external_name(address, expected_callee):
    inventory = kubernetes_objects.make_inventory()
    assert (*inventory.resolve_callees("shop", address), inventory.get_external_name(address))[
        0
    ] == expected_callee


def test_unqualified_name_resolves_in_caller_namespace():
    inventory = kubernetes_objects.make_inventory(
        Pod("bank", "db-0", "db"), other_namespaces=("bank",)
    )
    assert (
        inventory.resolve_callees("bank", "db")
        == inventory.resolve_callees("shop", "db.bank")
        == ("bank/db",)
    )
    assert inventory.resolve_pod(None, "db-0") is None
    assert inventory.resolve_pod("shop", "bank/db-0") is None
    assert inventory.resolve_callees("shop", "bank/db") == ()
