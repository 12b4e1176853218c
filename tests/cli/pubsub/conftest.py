"""Fixtures for the tests of `cclh pubsub`."""

from tests.support.pubsub_fixtures import chain, run_pubsub, write_file

__all__ = ["chain", "run_pubsub", "write_file"]
