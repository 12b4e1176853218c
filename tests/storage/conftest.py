"""Makes the shared fixtures available to the storage tests."""

from tests.support.operator_fixtures import snapshots

__all__ = ["snapshots"]
