"""Tests of the incident creator's batching and retention."""

import asyncio
from datetime import timedelta

from cclh.api import incident
from cclh.operator.alerts import grouping
from cclh.operator.alerts.incident_creator import IncidentCreator
from tests.support.incident_samples import NOON


def test_record_alerts_batches_concurrent_calls_into_one_write(api, configure, objects, clock):
    async def record_concurrently():
        incident_creator = IncidentCreator(configure(), objects, clock)
        stale = grouping.AlertRecord("stale", "Slow", NOON - timedelta(days=2))
        records = [stale, *(grouping.AlertRecord(str(index), "Slow", NOON) for index in range(500))]
        return await asyncio.gather(
            *(incident_creator.record_alerts("shop", [record], "test") for record in records)
        )

    methods = []
    api.before_request = lambda method, path: methods.append(method)
    assert asyncio.run(record_concurrently()) == [1] + [0] * 500
    assert methods == ["GET", "POST"]


def test_delete_expired_incidents_keeps_confirmed_manual_and_recent_ones(
    api, configure, objects, clock
):
    labels = {incident.OPENED_BY: "alertmanager"}
    api.create_object("old", labels=labels)
    api.create_object("confirmed", {"confirmed": {"culprit": "cart"}}, labels=labels)
    api.create_object("manual")
    clock.advance(31 * 86400)
    api.create_object("recent", labels=labels)
    IncidentCreator(configure(), objects, clock).delete_expired_incidents(None)
    assert {name for _, name in api.objects} == {"confirmed", "manual", "recent"}
