"""Checks for pods that are not assigned to a node."""
