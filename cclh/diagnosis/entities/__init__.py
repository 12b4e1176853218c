"""Explains the decision on any one entity of a snapshot, whether or not it is a suspect."""
