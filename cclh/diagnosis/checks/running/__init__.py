"""Checks for workloads that did start: limits, probes, replica counts and Jobs."""
