"""Fixtures for the report tests."""

import pytest

from tests.support.report_samples import make_outage


@pytest.fixture(scope="session")
def outage():
    return make_outage()
