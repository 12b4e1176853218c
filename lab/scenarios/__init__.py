"""Faults and harmless changes in third-party software, with the diagnosis that each should get."""
