"""The telemetry profile: which signals a simulated cluster exports, and how often."""

from dataclasses import dataclass

_MIN_SERVER_COVERAGE = 0.5  # a guess: above it, server metrics alone show a request fault


@dataclass(frozen=True)
class TelemetryProfile:
    """The time window of a case, and the signals that are available in it."""

    interval: int  # seconds between samples
    baseline_seconds: int  # before the onset
    failure_seconds: int  # after the onset
    rate_window: float  # seconds over which rates are averaged
    noise_scale: float  # factor on all noise
    managed: bool  # cloud services, with no observable pods or nodes
    replicated: bool
    has_placement: bool  # the node of each pod is reported
    has_node_rows: bool
    has_node_metrics: bool
    has_resources: bool
    server_coverage: float  # fraction of workloads that export server-side request metrics
    client_metrics: str  # per callee ("peer"), summed over callees ("any"), or "none"
    is_proxy_measured: bool  # a workload's latency is measured by its callers' proxies
    has_pod_labels: bool  # request metrics are labeled by pod instead of by workload
    has_errors: bool
    has_call_table: bool
    has_spans: bool
    has_logs: bool
    has_events: bool
    detailed: bool = False  # adds throttling, readiness, scrape health and packet drops
    topic_fraction: float = 0.0  # of the dependencies; topics have producer and consumer spans
    has_memory: bool = True
    has_rss: bool = False  # resident memory, which excludes the page cache
    has_latency_metrics: bool = True
    error_form: str = "error_ratio"
    has_history: bool = False
    missing_call_fraction: float = 0.0  # of the calls, absent from `calls` and from peer metrics
    system_metric_count: int = 0  # further metrics per pod, of mostly unknown meaning
    is_servers: bool = False  # independent machines that do not call each other
    is_large: bool = False  # many applications in one namespace
    has_objects: bool = False

    @property
    def has_node_vertices(self) -> bool:
        """Whether nodes are candidates for the culprit."""
        return self.has_placement and self.has_node_rows

    @property
    def has_request_signal(self) -> bool:
        return (
            self.has_spans
            or self.server_coverage > _MIN_SERVER_COVERAGE
            or self.client_metrics == "peer"
        )

    @property
    def has_latency_signal(self) -> bool:
        return self.has_request_signal and self.has_latency_metrics

    @property
    def has_error_signal(self) -> bool:
        return self.has_spans or self.has_logs or (self.has_errors and self.has_request_signal)

    @property
    def has_call_graph(self) -> bool:
        return self.has_spans or self.has_call_table or self.client_metrics == "peer"
