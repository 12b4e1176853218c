"""Requests, settings, results and query helpers that all collectors share."""
