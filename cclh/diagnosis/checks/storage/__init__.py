"""Checks for claims and volumes."""
