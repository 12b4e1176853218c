"""Collectors that read the cluster and its telemetry backends into snapshot tables."""
