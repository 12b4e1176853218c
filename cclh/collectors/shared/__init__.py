"""Reads that many namespaces share: one request serves all, and each sees only its own part."""
