"""Checks whose culprit is a node."""
