"""Finds the log line that says why something failed, and recognizes well-known errors."""
