"""Fixtures for the tests of the pub-sub packages."""

from tests.support.pubsub_fixtures import chain, write_file

__all__ = ["chain", "write_file"]
