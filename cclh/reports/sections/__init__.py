"""Computes the content of each section of a report."""
