"""Tests of two releases that watch the namespace `shop`."""

import asyncio
import contextlib
import random

import pytest

from cclh.api import incident, meta
from cclh.operator.runtime import namespace_claims
from cclh.operator.runtime.manager import Manager
from cclh.operator.runtime.namespace_claims import SYNC_INTERVAL_SECONDS, TAKEOVER_SECONDS
from cclh.server.settings import ServiceSettings
from tests.support.api_server import ErrorResponse


@pytest.fixture
def start_release(client, configure, clock):
    def create_claims(name, **overrides):
        service = ServiceSettings(namespace=name, name="cclh")
        settings = configure(**overrides).model_copy(update={"service": service})
        return namespace_claims.NamespaceClaims(client, settings, lambda: clock().timestamp())

    return create_claims


@pytest.fixture
def run_releases(clock):
    """A function that runs `releases` for `seconds`, and returns which of them own `shop`."""

    def run_for(seconds, *releases):
        for _ in range(seconds // SYNC_INTERVAL_SECONDS):
            clock.advance(SYNC_INTERVAL_SECONDS)
            for release in releases:
                release.synchronize_claims()
                assert sum(other.is_owner("shop") for other in releases) <= 1
        return [release.is_owner("shop") for release in releases]

    return run_for


def test_first_release_keeps_namespace_and_conflict_is_reported_once(
    api, start_release, run_releases
):
    assert run_releases(200, start_release("old"), start_release("new")) == [True, False]
    (event,) = api.events
    assert (event["reason"], event["involvedObject"]["namespace"]) == ("NamespaceConflict", "shop")
    assert "old/cclh acts in it, and new/cclh is on standby" in event["message"]


def test_uncontested_claim_is_never_written_again(api, start_release, run_releases):
    release, methods = start_release("old"), set()
    assert release.is_owner("shop")
    api.before_request = lambda method, path: methods.add(method)
    assert (run_releases(100, release), methods) == ([True], {"GET"})


def test_standby_takes_over_only_after_timeout(start_release, run_releases):
    old, new = start_release("old"), start_release("new")
    assert old.is_owner("shop")
    assert run_releases(TAKEOVER_SECONDS, new) == [False]
    assert run_releases(10, new) == [True]
    assert not old.is_owner("shop")


def test_standby_takes_over_at_once_when_claim_is_deleted(api, start_release, run_releases):
    old, new = start_release("old"), start_release("new")
    run_releases(10, old, new)
    api.kinds["leases"].clear()
    assert run_releases(SYNC_INTERVAL_SECONDS, new) == [True]


def test_release_that_lists_namespace_takes_precedence(start_release, run_releases):
    platform, team = start_release("platform"), start_release("team", watch_namespaces=["shop"])
    assert run_releases(15, platform, team) == run_releases(150, platform, team) == [False, True]


def test_release_without_permission_for_leases_acts(api, start_release, run_releases):
    def reject_request(method, path):
        raise ErrorResponse(403, "forbidden")

    api.before_request = reject_request
    assert run_releases(10, start_release("old")) == [True]


def test_at_most_one_release_acts_through_random_pauses(start_release, run_releases):
    releases, rng = [start_release(name) for name in "abc"], random.Random(0)
    for _ in range(8):
        running = rng.sample(releases, rng.randint(1, 3))
        run_releases(rng.choice([10, 60, 130]), *running)
        assert sum(release.is_owner("shop") for release in releases) == 1


def test_standby_requeues_only_existing_objects(client, configure, start_release):
    assert start_release("old").is_owner("shop")
    existing, deleted = (meta.NamespacedName("shop", name) for name in ("existing", "deleted"))
    standby_keys = []

    async def run_standby():
        async with contextlib.AsyncExitStack() as stack:
            manager = Manager(configure(), client, stack)
            manager.register_reconciler(incident.INCIDENT_KIND, None, 1, standby_keys.append)
            queue = manager.queues[incident.INCIDENT_KIND]
            queue.add(existing, "1")
            queue.add(deleted)
            async with asyncio.timeout(30):
                while deleted in queue._active_keys:
                    await asyncio.sleep(0.01)
            return list(queue._active_keys)

    assert asyncio.run(run_standby()) == [existing]
    assert standby_keys == [existing, deleted]
