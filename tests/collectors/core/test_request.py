"""Tests for the validation of collection requests and their time ranges."""

from datetime import UTC, datetime, timedelta

import pytest

from cclh.collectors.core import settings
from cclh.collectors.core.request import CollectionRequest
from cclh.errors import InputError

NOW = datetime(2027, 1, 2, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("onset", "end", "expected"),
    [
        (None, None, (-15, None, 0)),
        (None, -60, (-75, None, -60)),
        (-2, None, (-12, -2, 0)),
        (-2, 30, (-12, -2, 0)),
        (-600, None, (-610, -600, -590)),
        (0.05, None, (-10, 0, 0)),
    ],
)
def test_resolve_period_returns_expected_minute_offsets(onset, end, expected):
    def make_time(minutes):
        return None if minutes is None else NOW + timedelta(minutes=minutes)

    period = CollectionRequest("shop", make_time(onset), make_time(end)).resolve_period(
        settings.WindowSettings(), NOW
    )
    assert (period.start, period.onset, period.end) == tuple(map(make_time, expected))


@pytest.mark.parametrize(
    ("onset", "end", "cause"),
    [(1, 2, "in the future"), (-1, -2, "before the onset"), (-9, -1, "more than 6 hours")],
)
def test_resolve_period_rejects_invalid_times(onset, end, cause):
    request = CollectionRequest("shop", NOW + timedelta(hours=onset), NOW + timedelta(hours=end))
    with pytest.raises(InputError, match=cause):
        request.resolve_period(settings.WindowSettings(), NOW)


@pytest.mark.parametrize("name", ["", "a|b", 'a"', "../kube-system", "shop\n", ".*"])
def test_request_rejects_invalid_namespace_name(name):
    with pytest.raises(InputError, match="not the name of a namespace"):
        CollectionRequest("shop", other_namespaces=(name,))
