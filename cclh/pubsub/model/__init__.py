"""Detectors that identify root causes in a stream of graph snapshots."""
