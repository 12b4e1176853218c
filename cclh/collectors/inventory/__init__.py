"""Builds the `instances` and `services` tables, and resolves names to pods."""
