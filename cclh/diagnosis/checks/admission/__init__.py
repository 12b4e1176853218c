"""Checks for objects that the API server rejects to create."""
