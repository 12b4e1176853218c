"""Finds the onset, and compares each signal with its baseline."""
