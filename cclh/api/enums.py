"""The enumerations that snapshots, diagnoses and settings share. Their values are stored."""

from enum import StrEnum

# Failure types are an open set, so they have no enumeration. Several layers need this one.
BAD_RELEASE = "bad-release"


class TableName(StrEnum):
    """The tables of a snapshot."""

    INSTANCES = "instances"
    SERVICES = "services"
    CALLS = "calls"
    METRICS = "metrics"
    SPANS = "spans"
    LOGS = "logs"
    EVENTS = "events"
    QUERIES = "queries"
    HISTORY = "history"


class EntityKind(StrEnum):
    """What a suspect or hypergraph vertex is. Workloads have no row in `instances`."""

    POD = "pod"
    WORKLOAD = "workload"
    NODE = "node"
    EXTERNAL = "external"


class MetricFamily(StrEnum):
    """What a metric measures. The shipped model reads a metric's family, not its name."""

    CPU = "cpu"
    MEMORY = "memory"
    DISK = "disk"
    NETWORK = "network"
    LATENCY = "latency"
    ERRORS = "errors"
    TRAFFIC = "traffic"
    LIFECYCLE = "lifecycle"
    OTHER = "other"


class SourceName(StrEnum):
    """The sources whose collection state a snapshot records."""

    CLUSTER = "cluster"
    METRICS = "metrics"
    TRACES = "traces"
    LOGS = "logs"
    FILES = "files"  # files in a snapshot's directory that were not read
