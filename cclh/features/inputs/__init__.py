"""Converts an analysis to the input arrays of a network."""
