"""The detector that an RCAMonitor runs on a sliding window."""
