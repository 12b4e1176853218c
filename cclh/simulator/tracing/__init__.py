"""Spans and log lines of a sample of requests that is traced through the system."""
