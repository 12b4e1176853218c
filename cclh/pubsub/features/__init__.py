"""Reads streams of graph snapshots and converts them incrementally to detector inputs."""
