"""Checks for requests that do not reach a workload whose pods may be healthy."""
