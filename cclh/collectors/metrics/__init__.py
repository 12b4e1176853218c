"""Collects the `metrics` table from Prometheus."""
