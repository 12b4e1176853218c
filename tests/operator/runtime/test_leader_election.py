"""Tests of leader election."""

import pytest

from cclh.api import incident, meta
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.errors import ApiError
from cclh.operator.runtime import leader_election
from cclh.storage import snapshot_store
from cclh.storage.settings import RetentionSettings
from tests.support import api_server, incident_samples

KEY = meta.NamespacedName("shop", "cclh")


@pytest.fixture
def make_candidate(client, clock):
    lease_client = resource_client.ResourceClient(client, leader_election.LEASE_KIND)
    return lambda name: leader_election.Lease(lease_client, KEY, name, lambda: clock().timestamp())


@pytest.fixture
def candidates(make_candidate):
    """Two candidates, of which the first holds the Lease."""
    leader, standby = make_candidate("old"), make_candidate("new")
    assert leader.try_acquire() and not standby.try_acquire()
    return leader, standby


def test_renewed_lease_is_not_acquired_by_standby(candidates, clock):
    leader, standby = candidates
    for _ in range(5):
        clock.advance(leader_election.DURATION_SECONDS - 1)
        leader.check_leadership()
        assert not standby.try_acquire()


def test_partitioned_leader_is_fenced_before_standby_acquires(candidates, api, clock):
    leader, standby = candidates

    def reject_request(*_):
        raise api_server.ErrorResponse(503, "unavailable")

    clock.advance(leader_election.DURATION_SECONDS - resource_client.TIMEOUT_SECONDS)
    assert not standby.try_acquire()
    api.before_request = reject_request
    with pytest.raises(ApiError):
        leader.check_leadership()
    api.before_request = lambda *_: None
    clock.advance(resource_client.TIMEOUT_SECONDS)
    assert standby.try_acquire()
    with pytest.raises(leader_election.LeaseLostError):
        leader.check_leadership()


def test_former_leader_cannot_write_objects_or_files(candidates, api, client, clock, tmp_path):
    leader, standby = candidates
    configuration = client._client.configuration
    objects = resource_client.ResourceClient(
        resource_client.ApiClient(configuration, leader.check_leadership), incident.INCIDENT_KIND
    )
    snapshots = snapshot_store.SnapshotStore(tmp_path, RetentionSettings(), leader.check_leadership)
    objects.create_object("shop", {"metadata": {"name": "before"}})
    snapshots.write_object("before", b"content")
    clock.advance(leader_election.DURATION_SECONDS)
    assert standby.try_acquire()
    for write_operation in (
        lambda: objects.create_object("shop", {"metadata": {"name": "after"}}),
        lambda: objects.delete_if_exists(meta.NamespacedName("shop", "before")),
        lambda: snapshots.save_snapshot(KEY, incident_samples.make_snapshot()),
        lambda: snapshots.delete_object("before"),
    ):
        with pytest.raises(leader_election.LeaseLostError):
            write_operation()
    assert list(api.objects) == [("shop", "before")]
    assert [path.name for path in tmp_path.iterdir()] == ["before"]


def test_leader_renews_expired_lease_if_not_acquired(candidates, clock):
    leader, standby = candidates
    clock.advance(3600)
    leader.check_leadership()
    assert not standby.try_acquire()


def test_released_lease_is_acquired_immediately(candidates):
    leader, standby = candidates
    leader.release()
    assert standby.try_acquire()
    with pytest.raises(leader_election.LeaseLostError):
        leader.check_leadership()
    leader.release()
    standby.check_leadership()


def test_same_identity_acquires_lease_immediately(candidates, make_candidate):
    assert make_candidate("old").try_acquire()


def test_deleted_lease_is_not_acquired_immediately(candidates, api):
    _, standby = candidates
    api.kinds["leases"].clear()
    assert not standby.try_acquire()


def test_concurrent_acquisition_has_one_winner(api, make_candidate):
    first, second = make_candidate("first"), make_candidate("second")

    def create_lease_concurrently(method, _):
        if method == "POST":
            api.before_request = lambda *_: None
            api.create_object("cclh", {"holderIdentity": "first"}, plural="leases")

    api.before_request = create_lease_concurrently
    assert not second.try_acquire()
    assert first.try_acquire()
