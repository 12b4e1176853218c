"""The traffic, latency and error metrics of servers and clients."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from cclh.api.enums import MetricFamily
from cclh.simulator.fault_propagation import (
    MEAN,
    MEDIAN,
    TAIL,
    CallStatistics,
    FaultPropagation,
    combine_latency,
)
from cclh.simulator.metrics.sampling import MIN_RATE, MetricSampler, SeriesLabels, sum_windows
from cclh.snapshot.tables import ANY_PEER
from cclh.utils.arrays import Floats, Ints

_STATISTIC_NAMES = {MEDIAN: "p50", MEAN: "mean", TAIL: "p95"}


class _Noise:
    """Arguments of `add_noise`: low and high log sigma. Tuned on the healthy data sets."""

    TRAFFIC = (0.005, 0.1)
    COMMON_LATENCY = (0.01, 0.3)
    LATENCY = (0.005, 0.1)
    TAIL_LATENCY = (0.03, 0.6)


class _Requests:
    """Traffic, latency and error metrics. Guesses."""

    STATISTIC_CHOICES = (
        [MEAN],
        [TAIL],
        [MEAN, TAIL],
        [MEAN, MEDIAN, TAIL],
        [MEDIAN, TAIL, TAIL],
        [TAIL] * 3,
    )
    HISTOGRAM_PROBABILITY = 0.7
    UNNAMED_PEER_RATE = 0.3
    UNNAMED_PEER_SECONDS = (0.001, 0.02)
    MIN_CLIENT_COVERAGE = 0.85
    PROBE_RATE = (0.02, 0.5)
    PROBE_PROBABILITY = 0.6
    MIN_WINDOW_SECONDS = 20
    MAX_COUNT = 1e7
    LATENCY_UNITS = (1, 1000)  # seconds, milliseconds
    LONG_POLL_PROBABILITY = 0.12
    LONG_POLL_PROBABILITY_FOR_ANY_PEER = 0.7
    LONG_POLL_SERIES_FRACTION = 0.7
    STATISTIC_INCREMENT = 0.3
    SPIKE_FRACTION = 0.01
    TAIL_SPIKE_FRACTION = (0.005, 0.12)
    MEDIAN_QUANTILE = 0.5
    TAIL_QUANTILE = 0.92
    TRAFFIC_PROBABILITY_BY_SIDE: Final = {"server": 0.85, "client": 0.5}
    # Load generators and probes send requests more evenly than independent users do.
    EVEN_ARRIVALS_PROBABILITY = 0.3


@dataclass(frozen=True)
class RequestSeries:
    """The noise-free request statistics of some series, as [series, ticks] arrays."""

    labels: SeriesLabels
    rate: Floats
    latency: Floats
    errors: Floats
    presence: Floats


def add_request_metrics(
    propagation: FaultPropagation, sampler: MetricSampler, responding: Floats
) -> None:
    """Add the metrics of all workloads. `responding` is 1 where a pod is scraped."""
    statistics = sampler.rng.sample_item(_Requests.STATISTIC_CHOICES)
    uses_histograms = not sampler.profile.managed and sampler.rng.sample_bernoulli(
        _Requests.HISTOGRAM_PROBABILITY
    )
    for side, groups in (
        ("server", _compute_server_series(propagation, responding)),
        ("client", _compute_client_series(propagation, responding)),
    ):
        if groups:
            _add_side_metrics(sampler, side, groups, statistics, uses_histograms)


def _compute_server_series(
    propagation: FaultPropagation, responding: Floats
) -> list[RequestSeries]:
    state, profile = propagation.state, propagation.state.profile
    latency = propagation.client_latency if profile.is_proxy_measured else propagation.latency
    groups = []
    for workload_index, workload in enumerate(state.system.workloads):
        has_metrics = profile.managed or workload.runs_code
        if has_metrics and state.rng.sample_bernoulli(profile.server_coverage):
            pods = propagation.workload_pods[workload_index]
            true_values = (
                propagation.rate[pods],
                latency[:, pods],
                propagation.errors[pods],
                responding[pods],
            )
            groups.append(_aggregate_series(propagation, pods, None, *true_values))
    return groups


def _compute_client_series(
    propagation: FaultPropagation, responding: Floats
) -> list[RequestSeries]:
    state, profile = propagation.state, propagation.state.profile
    groups = []
    for workload_index, workload in enumerate(
        state.system.workloads if profile.client_metrics != "none" else ()
    ):
        pods = propagation.workload_pods[workload_index]
        calls_by_callee = {
            callee: propagation.calls[workload_index, callee]
            for callee in propagation.call_ratios[workload_index]
            if profile.client_metrics == "any"
            or (workload_index, callee) not in state.missing_calls
        }
        if profile.client_metrics == "any":  # calls to an unnamed registry, collector or datastore
            zeros = np.zeros_like(responding[pods])
            calls_by_callee[-1] = CallStatistics(
                zeros + _Requests.UNNAMED_PEER_RATE,
                np.stack([zeros] * 3)
                + state.rng.sample_log_uniform(*_Requests.UNNAMED_PEER_SECONDS),
                zeros,
            )
        if (
            not calls_by_callee
            or not (workload.runs_code or workload.role == "worker")
            or not state.rng.sample_bernoulli(
                max(profile.server_coverage, _Requests.MIN_CLIENT_COVERAGE)
            )
        ):
            continue
        if profile.client_metrics == "peer":
            for callee, calls in calls_by_callee.items():
                peer = state.system.workloads[callee].name
                true_values = calls.rate, calls.latency, calls.errors, responding[pods]
                groups.append(_aggregate_series(propagation, pods, peer, *true_values))
        else:
            rate = np.sum([calls.rate for calls in calls_by_callee.values()], axis=0) + MIN_RATE
            latency = (
                np.sum([calls.latency * calls.rate for calls in calls_by_callee.values()], axis=0)
                / rate
            )
            errors = (
                np.sum([calls.errors * calls.rate for calls in calls_by_callee.values()], axis=0)
                / rate
            )
            groups.append(
                _aggregate_series(
                    propagation, pods, ANY_PEER, rate, latency, errors, responding[pods]
                )
            )
    return groups


def _aggregate_series(
    propagation: FaultPropagation,
    pods: Ints,
    peer: str | None,
    rate: Floats,
    latency: Floats,
    errors: Floats,
    presence: Floats,
) -> RequestSeries:
    """Return one series for each of `pods`, or one for their workload if pods are not labeled."""
    state = propagation.state
    if state.profile.has_pod_labels:
        labels: SeriesLabels = [
            (state.get_pod_name(state.pods[pod_index]), peer) for pod_index in pods
        ]
        return RequestSeries(labels, rate, latency, errors, presence)
    total = (rate * presence).sum(axis=0, keepdims=True)
    fraction = rate * presence / np.maximum(total, MIN_RATE)
    return RequestSeries(
        [(state.get_workload(state.pods[pods[0]]).name, peer)],
        total,
        combine_latency(latency, fraction),
        (errors * fraction).sum(axis=0, keepdims=True),
        presence.max(axis=0, keepdims=True),
    )


def _add_side_metrics(
    sampler: MetricSampler,
    side: str,
    groups: list[RequestSeries],
    statistics: list[int],
    uses_histograms: bool,
) -> None:
    rng, profile = sampler.rng, sampler.profile
    labels = [label for group in groups for label in group.labels]
    probe_rate = rng.sample_log_uniform(*_Requests.PROBE_RATE) * (
        side == "server" and rng.sample_bernoulli(_Requests.PROBE_PROBABILITY)
    )
    rate = np.concatenate([group.rate for group in groups]) + probe_rate
    latency = np.concatenate([group.latency for group in groups], axis=1)
    presence = sampler.sample_instant(np.concatenate([group.presence for group in groups]))
    window_seconds = max(profile.rate_window, _Requests.MIN_WINDOW_SECONDS)
    window_length = round(window_seconds / profile.interval) or 1
    window = window_length * profile.interval
    expected = sampler.sample_increments(rate, window_length)
    if rng.sample_bernoulli(_Requests.EVEN_ARRIVALS_PROBABILITY):
        totals = np.floor(expected.cumsum(axis=1) + rng.random((len(rate), 1)))
        arrivals = np.diff(totals, prepend=0).astype(int)
    else:
        arrivals = rng.poisson(np.minimum(expected, _Requests.MAX_COUNT))
    count = sum_windows(arrivals.astype(float), window_length)
    traffic_presence = presence * (count > 0)
    if not profile.has_latency_metrics or rng.sample_bernoulli(
        _Requests.TRAFFIC_PROBABILITY_BY_SIDE[side]
    ):
        traffic = np.round(sampler.add_noise(count, *_Noise.TRAFFIC)) / window
        sampler.add_series(
            MetricFamily.TRAFFIC, f"{side}_requests_per_second", labels, traffic, presence
        )
    if profile.has_errors:
        error_rate = rate * np.concatenate([group.errors for group in groups])
        probability = sampler.sample_increments(error_rate, window_length) / (expected + MIN_RATE)
        failures = rng.binomial(arrivals, probability.clip(0, 1))
        failed = sum_windows(failures.astype(float), window_length)
        ratio = failed / np.maximum(count, 1)
        values, error_presence = {
            "error_ratio": (ratio, traffic_presence),
            "error_percent": (100 * ratio, traffic_presence),
            "errors_per_second": (failed / window, presence),
        }[profile.error_form]
        name = f"{side}_{profile.error_form}"
        sampler.add_series(MetricFamily.ERRORS, name, labels, values, error_presence)
    if not profile.has_latency_metrics:
        return

    sampling_error: Floats = np.exp(
        sum_windows(rng.standard_normal(arrivals.shape), window_length)
        * profile.noise_scale
        / np.sqrt((count + 1) * window_length)
    )
    sampling_error = sampler.add_noise(sampling_error, *_Noise.COMMON_LATENCY)
    unit = rng.sample_item(_Requests.LATENCY_UNITS)
    # Long polls and streams are counted as very slow requests when they end.
    has_long_polls = rng.sample_bernoulli(
        _Requests.LONG_POLL_PROBABILITY_FOR_ANY_PEER
        if side == "client" and profile.client_metrics == "any"
        else _Requests.LONG_POLL_PROBABILITY
    )
    long_polls = sampler.sample_bursts(count.shape) if has_long_polls else None
    for index, statistic in enumerate(statistics):
        seconds: Floats = (
            sampler.sample_weighted_mean(latency[statistic], rate)
            * sampling_error
            * (1 + _Requests.STATISTIC_INCREMENT * index)
        )
        spike_fraction = (
            rng.sample_log_uniform(*_Requests.TAIL_SPIKE_FRACTION)
            if statistic == TAIL
            else _Requests.SPIKE_FRACTION
        )
        seconds = sampler.add_noise(
            seconds, *(_Noise.TAIL_LATENCY if statistic == TAIL else _Noise.LATENCY), spike_fraction
        )
        if long_polls is not None and statistic == TAIL:
            is_polled = rng.random((len(seconds), 1)) < _Requests.LONG_POLL_SERIES_FRACTION
            seconds = seconds * np.exp(long_polls * is_polled)
        if uses_histograms and statistic != MEAN:
            seconds = sampler.estimate_histogram_quantile(
                seconds,
                _Requests.MEDIAN_QUANTILE if statistic == MEDIAN else _Requests.TAIL_QUANTILE,
            )
        sampler.add_series(
            MetricFamily.LATENCY,
            f"{side}_latency_{_STATISTIC_NAMES[statistic]}_{index}",
            labels,
            seconds * unit,
            traffic_presence,
        )
