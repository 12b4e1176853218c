"""Checks for containers that do not start, or that exit."""
