"""The RCAIncident controller."""
