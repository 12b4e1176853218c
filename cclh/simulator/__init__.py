"""Simulators that write labelled snapshots."""
