"""Checks: pure functions from a snapshot to findings. They need no baseline."""
