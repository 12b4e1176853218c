"""Derives the tables `instances`, `services` and `events` from Kubernetes objects."""
