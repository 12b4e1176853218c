"""Executes a pub-sub graph and writes its outputs."""
