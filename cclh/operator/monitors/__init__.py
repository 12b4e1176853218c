"""The RCAMonitor controller: polls a namespace's metrics, and opens an incident for each outage."""
