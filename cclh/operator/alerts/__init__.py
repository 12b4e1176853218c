"""Receives alerts, groups them by outage and creates incidents."""
