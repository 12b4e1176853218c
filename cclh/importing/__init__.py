"""Builds a snapshot from exported files, with the parsers and attribution of the collectors."""
