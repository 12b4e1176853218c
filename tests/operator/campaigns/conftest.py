"""Fixtures for the campaign tests."""

import pytest

from tests.support.fake_cluster import FakeCampaignCluster


@pytest.fixture
def cluster(api, clock, configure, snapshots):
    return FakeCampaignCluster(api, clock, configure, snapshots)
