"""Converts exported series to the `metrics` table, without a Prometheus to evaluate queries."""
