"""The snapshot: the tables that collectors produce and diagnosis reads, and their formats."""
