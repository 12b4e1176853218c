"""Random telemetry profiles. Each case gets one, because real clusters vary in what they export."""

from dataclasses import replace
from typing import Final

from cclh.simulator.random_generator import RandomGenerator
from cclh.simulator.telemetry_profile import TelemetryProfile


class _Profile:
    """Choice of the kind of profile, and modifiers for all kinds. Guesses."""

    MANAGED_WEIGHT = 1.2
    INSTRUMENTED_WEIGHT = 1.6
    MIXED_WEIGHT = 5.3
    SPARSE_WEIGHT = 1.0
    SERVERS_WEIGHT = 0.65
    LARGE_WEIGHT = 0.25
    HISTORY_PROBABILITY = 0.2
    MISSING_CALLS_PROBABILITY = 0.25
    MISSING_CALL_FRACTION = (0.05, 0.4)
    OBJECTS_PROBABILITY = 0.35
    NO_METRICS_PROBABILITY = 0.12  # of the profiles with objects
    RSS_PROBABILITY = 0.2
    ERROR_FORM_WEIGHTS: Final = {"error_ratio": 7, "error_percent": 1, "errors_per_second": 1.5}
    MESSAGING_PROBABILITY = 0.2
    TOPIC_FRACTION_WEIGHTS: Final = {0.15: 2, 0.4: 1, 1.0: 1.5}
    MIN_FAILURE_INTERVALS = 2.1  # derived: at least two samples follow the onset


class _ShortWindow:
    """The window of an initial diagnosis or of a campaign's case. Guesses."""

    PROBABILITY = 0.12
    MAX_INTERVAL = 15
    BASELINE_FACTOR = 1.5
    MIN_BASELINE_SECONDS = 20
    MAX_BASELINE_SECONDS = 200
    MIN_FAILURE_SECONDS = 18
    MAX_FAILURE_SECONDS = 60
    MAX_RATE_WINDOW = 30


class _LongWindow:
    """A window with a long baseline, or one that mostly follows the onset. Guesses."""

    BASELINE_PROBABILITY = 0.15
    BASELINE_SECONDS = (1200, 3600)
    MIN_BASELINE_INTERVAL = 15
    FAILURE_PROBABILITY = 0.13
    FAILURE_INTERVAL_RANGE = (5, 30)
    SHORT_BASELINE_SECONDS = (65, 400)
    FAILURE_SECONDS = (250, 700)


class _Instrumented:
    """A well-instrumented cluster that cclh's collectors read. Guesses."""

    INTERVAL_WEIGHTS: Final = {5: 0.7, 15: 3, 30: 1}
    SPANS_PROBABILITY = 0.6
    REPLICATED_PROBABILITY = 0.85
    NODE_METRICS_PROBABILITY = 0.9
    CLIENT_METRICS_WEIGHTS: Final = {"peer": 4, "none": 1}
    LOGS_PROBABILITY_WITH_SPANS = 0.9
    LOGS_PROBABILITY = 0.5


class _Mixed:
    """A cluster with an arbitrary subset of the signals. Guesses."""

    INTERVAL_WEIGHTS: Final = {1: 1.5, 5: 17, 10: 6, 15: 33, 30: 11, 60: 29, 300: 2}
    METRICS_ONLY_INTERVAL = 300
    LONG_INTERVAL = 60
    MAX_SECONDS = 1200
    MAX_SECONDS_AT_1_HZ = 480
    MIN_BASELINE_SECONDS = 100
    MIN_BASELINE_INTERVALS = (3, 10)
    SHORT_FAILURE_PROBABILITY = 0.8
    SHORT_FAILURE_PROBABILITY_AT_LONG_INTERVAL = 0.55
    SHORT_FAILURE_SECONDS = (55, 240)
    MIN_LONG_FAILURE_SECONDS = 200
    MAX_LONG_FAILURE_FRACTION = 0.75
    RATE_WINDOW_WEIGHTS: Final = {5: 2, 30: 3, 60: 4, 120: 0.7}
    NOISE_SCALE = (0.35, 1.8)
    REPLICATED_PROBABILITY = 0.55
    PLACEMENT_PROBABILITY = 0.75
    NODE_ROWS_PROBABILITY = 0.65
    NODE_METRICS_PROBABILITY = 0.8
    RESOURCES_PROBABILITY = 0.95
    SERVER_COVERAGE_WEIGHTS: Final = {1.0: 6, 0.8: 2, 0.3: 0.8, 0.0: 1}
    CLIENT_METRICS_WEIGHTS: Final = {"peer": 4, "any": 2, "none": 4}
    PROXY_PROBABILITY = 0.35
    POD_LABELS_PROBABILITY = 0.6
    ERRORS_PROBABILITY = 0.72
    CALL_TABLE_PROBABILITY = 0.4
    SPANS_PROBABILITY = 0.45
    LOGS_PROBABILITY_WITH_SPANS = 0.6
    LOGS_PROBABILITY = 0.15
    EVENTS_PROBABILITY = 0.55


class _Sparse:
    """A cluster with one kind of metric, and no spans or logs. Guesses."""

    INTERVAL_WEIGHTS: Final = {5: 5, 10: 1, 15: 3, 30: 1, 60: 1.5}
    TRAFFIC_ONLY_PROBABILITY = 0.35
    CALL_TABLE_PROBABILITY = 0.7
    MEMORY_PROBABILITY = 0.6
    SLOW_RATE_PROBABILITY = 0.35
    SLOW_RATE_SECONDS = (60, 300)


class _Servers:
    """Plain servers, each with dozens of operating system metrics. Guesses."""

    INTERVAL_WEIGHTS: Final = {10: 1, 30: 1, 60: 6, 300: 1}
    BASELINE_INTERVALS = (12, 70)
    FAILURE_INTERVALS = (3, 14)
    METRIC_COUNT = (10, 45)
    PROBABILITY_IN_CLUSTER = 0.06
    METRIC_COUNT_IN_CLUSTER = (4, 25)


class _Large:
    """A namespace with hundreds of pods. It has few samples, to bound the cost. Guesses."""

    INTERVAL_WEIGHTS: Final = {15: 2, 30: 1, 60: 1}
    BASELINE_INTERVALS = (8, 24)
    FAILURE_INTERVALS = (4, 10)


class _Managed:
    """Managed cloud services. Guesses."""

    INTERVAL_WEIGHTS: Final = {60: 1, 300: 3}
    BASELINE_INTERVALS = (3, 40)
    FAILURE_INTERVALS = (2, 7)
    NOISE_SCALE = (0.4, 3.0)
    RESOURCES_PROBABILITY = 0.1
    SERVER_COVERAGE_WEIGHTS: Final = {1.0: 3, 0.8: 1}
    PROXY_PROBABILITY = 0.5
    CALL_TABLE_PROBABILITY = 0.85


def sample_profile(rng: RandomGenerator) -> TelemetryProfile:
    """Return a random telemetry profile."""
    sampler = rng.sample_weighted(
        {
            _sample_managed_profile: _Profile.MANAGED_WEIGHT,
            _sample_instrumented_profile: _Profile.INSTRUMENTED_WEIGHT,
            _sample_mixed_profile: _Profile.MIXED_WEIGHT,
            _sample_sparse_profile: _Profile.SPARSE_WEIGHT,
            _sample_servers_profile: _Profile.SERVERS_WEIGHT,
            _sample_large_profile: _Profile.LARGE_WEIGHT,
        }
    )
    profile = sampler(rng)
    if profile.has_spans and rng.sample_bernoulli(_Profile.MESSAGING_PROBABILITY):
        profile = replace(
            profile, topic_fraction=rng.sample_weighted(_Profile.TOPIC_FRACTION_WEIGHTS)
        )
    profile = replace(
        profile,
        has_rss=profile.detailed or rng.sample_bernoulli(_Profile.RSS_PROBABILITY),
        error_form=rng.sample_weighted(_Profile.ERROR_FORM_WEIGHTS),
        has_history=rng.sample_bernoulli(_Profile.HISTORY_PROBABILITY) and not profile.is_large,
        missing_call_fraction=rng.sample_log_uniform(*_Profile.MISSING_CALL_FRACTION)
        * rng.sample_bernoulli(_Profile.MISSING_CALLS_PROBABILITY),
    )
    if profile.managed or profile.is_servers or profile.is_large:
        return profile
    if rng.sample_bernoulli(_Profile.OBJECTS_PROBABILITY):
        profile = replace(
            profile, has_objects=True, has_events=True, has_placement=True, has_node_rows=True
        )
        if rng.sample_bernoulli(_Profile.NO_METRICS_PROBABILITY):
            profile = replace(
                profile,
                has_resources=False,
                has_node_metrics=False,
                server_coverage=0.0,
                client_metrics="none",
                has_spans=False,
                topic_fraction=0.0,
            )
    if profile.has_resources and rng.sample_bernoulli(_Servers.PROBABILITY_IN_CLUSTER):
        metric_count = round(rng.sample_log_uniform(*_Servers.METRIC_COUNT_IN_CLUSTER))
        profile = replace(profile, system_metric_count=metric_count)
    return _vary_window(rng, profile)


def _vary_window(rng: RandomGenerator, profile: TelemetryProfile) -> TelemetryProfile:
    """Return `profile`, or a copy with an unusually long or short window."""
    if profile.interval >= _LongWindow.MIN_BASELINE_INTERVAL and rng.sample_bernoulli(
        _LongWindow.BASELINE_PROBABILITY
    ):
        return replace(
            profile, baseline_seconds=int(rng.sample_log_uniform(*_LongWindow.BASELINE_SECONDS))
        )
    min_interval, max_interval = _LongWindow.FAILURE_INTERVAL_RANGE
    if min_interval <= profile.interval <= max_interval and rng.sample_bernoulli(
        _LongWindow.FAILURE_PROBABILITY
    ):
        return replace(
            profile,
            baseline_seconds=int(rng.sample_log_uniform(*_LongWindow.SHORT_BASELINE_SECONDS)),
            failure_seconds=int(rng.sample_log_uniform(*_LongWindow.FAILURE_SECONDS)),
        )
    if profile.interval <= _ShortWindow.MAX_INTERVAL and rng.sample_bernoulli(
        _ShortWindow.PROBABILITY
    ):
        min_seconds = _Profile.MIN_FAILURE_INTERVALS * profile.interval
        profile = replace(
            profile,
            baseline_seconds=int(
                rng.sample_log_uniform(
                    _ShortWindow.BASELINE_FACTOR
                    * max(min_seconds, _ShortWindow.MIN_BASELINE_SECONDS),
                    _ShortWindow.MAX_BASELINE_SECONDS,
                )
            ),
            failure_seconds=int(
                rng.sample_log_uniform(
                    max(min_seconds, _ShortWindow.MIN_FAILURE_SECONDS),
                    _ShortWindow.MAX_FAILURE_SECONDS,
                )
            ),
            rate_window=min(profile.rate_window, _ShortWindow.MAX_RATE_WINDOW),
        )
    return profile


def _sample_instrumented_profile(rng: RandomGenerator) -> TelemetryProfile:
    has_spans = rng.sample_bernoulli(_Instrumented.SPANS_PROBABILITY)
    return replace(
        _sample_mixed_profile(rng, rng.sample_weighted(_Instrumented.INTERVAL_WEIGHTS)),
        replicated=rng.sample_bernoulli(_Instrumented.REPLICATED_PROBABILITY),
        has_placement=True,
        has_node_rows=True,
        has_node_metrics=rng.sample_bernoulli(_Instrumented.NODE_METRICS_PROBABILITY),
        has_resources=True,
        server_coverage=1.0,
        client_metrics=rng.sample_weighted(_Instrumented.CLIENT_METRICS_WEIGHTS),
        is_proxy_measured=False,
        has_pod_labels=True,
        has_errors=True,
        has_call_table=False,
        has_spans=has_spans,
        has_logs=rng.sample_bernoulli(
            _Instrumented.LOGS_PROBABILITY_WITH_SPANS
            if has_spans
            else _Instrumented.LOGS_PROBABILITY
        ),
        has_events=True,
        detailed=True,
    )


def _sample_mixed_profile(rng: RandomGenerator, interval: int | None = None) -> TelemetryProfile:
    interval = interval or rng.sample_weighted(_Mixed.INTERVAL_WEIGHTS)
    has_spans = interval < _Mixed.METRICS_ONLY_INTERVAL and rng.sample_bernoulli(
        _Mixed.SPANS_PROBABILITY
    )
    max_seconds = _Mixed.MAX_SECONDS_AT_1_HZ if interval == 1 else _Mixed.MAX_SECONDS
    is_short = rng.sample_bernoulli(
        _Mixed.SHORT_FAILURE_PROBABILITY_AT_LONG_INTERVAL
        if interval >= _Mixed.LONG_INTERVAL
        else _Mixed.SHORT_FAILURE_PROBABILITY
    )
    failure_range = (
        _Mixed.SHORT_FAILURE_SECONDS
        if is_short
        else (_Mixed.MIN_LONG_FAILURE_SECONDS, max_seconds * _Mixed.MAX_LONG_FAILURE_FRACTION)
    )
    return TelemetryProfile(
        interval=interval,
        baseline_seconds=int(
            max(
                rng.sample_log_uniform(_Mixed.MIN_BASELINE_SECONDS, max_seconds),
                rng.sample_integer(*_Mixed.MIN_BASELINE_INTERVALS) * interval,
            )
        ),
        failure_seconds=int(
            max(rng.sample_log_uniform(*failure_range), _Profile.MIN_FAILURE_INTERVALS * interval)
        ),
        rate_window=max(interval, rng.sample_weighted(_Mixed.RATE_WINDOW_WEIGHTS)),
        noise_scale=rng.sample_log_uniform(*_Mixed.NOISE_SCALE),
        managed=False,
        replicated=rng.sample_bernoulli(_Mixed.REPLICATED_PROBABILITY),
        has_placement=rng.sample_bernoulli(_Mixed.PLACEMENT_PROBABILITY),
        has_node_rows=rng.sample_bernoulli(_Mixed.NODE_ROWS_PROBABILITY),
        has_node_metrics=rng.sample_bernoulli(_Mixed.NODE_METRICS_PROBABILITY),
        has_resources=rng.sample_bernoulli(_Mixed.RESOURCES_PROBABILITY),
        server_coverage=rng.sample_weighted(_Mixed.SERVER_COVERAGE_WEIGHTS),
        client_metrics=rng.sample_weighted(_Mixed.CLIENT_METRICS_WEIGHTS),
        is_proxy_measured=rng.sample_bernoulli(_Mixed.PROXY_PROBABILITY),
        has_pod_labels=rng.sample_bernoulli(_Mixed.POD_LABELS_PROBABILITY),
        has_errors=rng.sample_bernoulli(_Mixed.ERRORS_PROBABILITY),
        has_call_table=rng.sample_bernoulli(_Mixed.CALL_TABLE_PROBABILITY),
        has_spans=has_spans,
        has_logs=interval < _Mixed.METRICS_ONLY_INTERVAL
        and rng.sample_bernoulli(
            _Mixed.LOGS_PROBABILITY_WITH_SPANS if has_spans else _Mixed.LOGS_PROBABILITY
        ),
        has_events=rng.sample_bernoulli(_Mixed.EVENTS_PROBABILITY),
    )


def _sample_sparse_profile(rng: RandomGenerator) -> TelemetryProfile:
    profile = replace(
        _sample_mixed_profile(rng, rng.sample_weighted(_Sparse.INTERVAL_WEIGHTS)),
        client_metrics="none",
        has_node_metrics=False,
        has_spans=False,
        has_logs=False,
        has_events=False,
    )
    if rng.sample_bernoulli(_Sparse.TRAFFIC_ONLY_PROBABILITY):
        return replace(
            profile,
            has_resources=False,
            has_latency_metrics=False,
            server_coverage=1.0,
            has_call_table=rng.sample_bernoulli(_Sparse.CALL_TABLE_PROBABILITY),
        )
    if rng.sample_bernoulli(_Sparse.SLOW_RATE_PROBABILITY):
        seconds = min(rng.sample_log_uniform(*_Sparse.SLOW_RATE_SECONDS), profile.failure_seconds)
        profile = replace(profile, rate_window=max(seconds, profile.rate_window))
    return replace(
        profile,
        has_resources=True,
        has_memory=rng.sample_bernoulli(_Sparse.MEMORY_PROBABILITY),
        server_coverage=0.0,
        has_call_table=False,
    )


def _sample_servers_profile(rng: RandomGenerator) -> TelemetryProfile:
    interval = rng.sample_weighted(_Servers.INTERVAL_WEIGHTS)
    return replace(
        _sample_mixed_profile(rng, interval),
        baseline_seconds=int(rng.sample_log_uniform(*_Servers.BASELINE_INTERVALS)) * interval,
        failure_seconds=int(rng.sample_log_uniform(*_Servers.FAILURE_INTERVALS)) * interval,
        rate_window=interval,
        replicated=False,
        has_placement=False,
        has_resources=True,
        server_coverage=0.0,
        client_metrics="none",
        has_call_table=False,
        has_spans=False,
        has_logs=False,
        has_events=False,
        system_metric_count=rng.sample_integer(*_Servers.METRIC_COUNT),
        is_servers=True,
    )


def _sample_large_profile(rng: RandomGenerator) -> TelemetryProfile:
    interval = rng.sample_weighted(_Large.INTERVAL_WEIGHTS)
    return replace(
        _sample_mixed_profile(rng, interval),
        baseline_seconds=rng.sample_integer(*_Large.BASELINE_INTERVALS) * interval,
        failure_seconds=rng.sample_integer(*_Large.FAILURE_INTERVALS) * interval,
        replicated=True,
        has_resources=True,
        has_spans=False,
        has_logs=False,
        is_large=True,
    )


def _sample_managed_profile(rng: RandomGenerator) -> TelemetryProfile:
    interval = rng.sample_weighted(_Managed.INTERVAL_WEIGHTS)
    return TelemetryProfile(
        interval=interval,
        baseline_seconds=int(rng.sample_log_uniform(*_Managed.BASELINE_INTERVALS)) * interval,
        failure_seconds=rng.sample_integer(*_Managed.FAILURE_INTERVALS) * interval,
        rate_window=interval,
        noise_scale=rng.sample_log_uniform(*_Managed.NOISE_SCALE),
        managed=True,
        replicated=False,
        has_placement=False,
        has_node_rows=False,
        has_node_metrics=False,
        has_resources=rng.sample_bernoulli(_Managed.RESOURCES_PROBABILITY),
        server_coverage=rng.sample_weighted(_Managed.SERVER_COVERAGE_WEIGHTS),
        client_metrics="none",
        is_proxy_measured=rng.sample_bernoulli(_Managed.PROXY_PROBABILITY),
        has_pod_labels=False,
        has_errors=True,
        has_call_table=rng.sample_bernoulli(_Managed.CALL_TABLE_PROBABILITY),
        has_spans=False,
        has_logs=False,
        has_events=False,
    )
