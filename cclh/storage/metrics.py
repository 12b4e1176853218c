"""The Prometheus metrics of the snapshot store."""

from prometheus_client import Counter, Gauge

STORAGE_ERRORS = Counter("cclh_storage_errors", "Failed calls to the snapshot storage.")
STORED_BYTES = Gauge("cclh_stored_bytes", "The size of all stored snapshots.")
