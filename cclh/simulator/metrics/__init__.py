"""The metrics and history tables. The set of metrics and their units vary between cases."""
