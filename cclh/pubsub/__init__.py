"""Publish-subscribe graphs: discrete-event simulation, fault injection and fault detection.

Running a graph and writing its CSV files imports neither numpy nor polars, because those imports
take longer than the run.
"""
