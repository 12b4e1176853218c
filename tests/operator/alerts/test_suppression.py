"""Tests of the alerts that are suppressed during a campaign."""

import asyncio
import dataclasses
from datetime import timedelta

import pytest

from cclh.api.incident import INCIDENT_KIND
from cclh.clients.kubernetes.resource_client import ResourceClient
from cclh.operator.alerts import grouping, suppression
from cclh.operator.alerts.incident_creator import IncidentCreator
from tests.support.incident_samples import NOON

MINUTE = timedelta(minutes=1)
ALERT = grouping.AlertRecord("slow", "Slow", NOON + MINUTE)


@pytest.fixture
def windows():
    return [(NOON, NOON + 10 * MINUTE)]


@pytest.fixture
def suppressor(windows):
    suppressor = suppression.AlertSuppressor(lambda namespace: windows)
    assert suppressor.suppress_alerts("shop", [ALERT]) == {ALERT}
    return suppressor


def release_at(suppressor, minutes):
    """Return the (namespace, alerts) pairs that are released `minutes` after NOON."""
    calls = []
    suppressor.release_alerts(NOON + minutes * MINUTE, lambda *arguments: calls.append(arguments))
    return calls


def test_alert_that_outlasts_window_is_released_once(suppressor, windows):
    windows.clear()
    released = [release_at(suppressor, minutes) for minutes in (14, 15, 16)]
    assert released == [[], [("shop", [ALERT])], []]


def test_resolved_alert_is_not_released(suppressor, windows):
    windows.clear()
    suppressor.suppress_alerts("shop", [dataclasses.replace(ALERT, end=NOON + 9 * MINUTE)])
    assert release_at(suppressor, 60) == []


def test_extended_window_delays_release(suppressor, windows):
    windows[0] = NOON, NOON + 30 * MINUTE
    assert release_at(suppressor, 20) == []
    windows.clear()
    assert (release_at(suppressor, 34), release_at(suppressor, 35)) == ([], [("shop", [ALERT])])


def test_alert_is_released_again_after_failed_write(suppressor, windows):
    def fail_write(namespace, alerts):
        raise OSError

    windows.clear()
    with pytest.raises(OSError):
        suppressor.release_alerts(NOON + 15 * MINUTE, fail_write)
    assert release_at(suppressor, 16) == [("shop", [ALERT])]


def test_incident_creator_opens_incident_for_released_alert(api, client, configure, clock, windows):
    creator = IncidentCreator(
        configure(), ResourceClient(client, INCIDENT_KIND), clock, lambda namespace: windows
    )

    async def record_and_release():
        assert await creator.record_alerts("shop", [ALERT], "alertmanager") == 1
        windows.clear()
        clock.advance(15 * 60)
        await creator.release_suppressed_alerts()

    asyncio.run(record_and_release())
    (incident,) = api.objects.values()
    assert incident["spec"]["onset"] == ALERT.start.isoformat()
