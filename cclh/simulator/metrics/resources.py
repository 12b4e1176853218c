"""The resource and lifecycle metrics of pods and nodes."""

from typing import Final

import numpy as np

from cclh.api.enums import MetricFamily
from cclh.simulator.fault_propagation import MEAN, NODE_CORES, FaultPropagation
from cclh.simulator.metrics.sampling import MetricSampler, SeriesLabels
from cclh.simulator.state import Effect, format_node_name
from cclh.utils.arrays import Floats, Ints


class _Noise:
    """Arguments of `add_noise`: low and high log sigma, and spike fraction.

    Those of pods are tuned on the healthy data sets, and those of nodes are guesses.
    """

    CPU = (0.03, 0.6, 0.015)
    MEMORY = (0.0004, 0.02)
    NETWORK = (0.03, 0.5, 0.01)
    DISK = (0.15, 1.2, 0.12)
    OTHER = (0.02, 0.8, 0.03)
    NODE_CPU = (0.05, 0.5, 0.02)
    NODE_MEMORY = (0.003, 0.04)
    NODE_NETWORK = (0.05, 0.5, 0.02)
    NODE_DISK = (0.2, 0.8, 0.03)


class _Exported:
    """The probability that an optional metric exists. Guesses."""

    CPU_OF_LIMIT = 0.3
    THROTTLING = 0.3
    MEMORY_OF_LIMIT = 0.4
    PACKET_ERRORS = 0.2
    DISK = 0.35
    LIFECYCLE = 0.2
    LIFECYCLE_IF_DETAILED = 0.6
    OTHER = 0.3
    NODE_NETWORK = 0.7
    NODE_SCRAPE_HEALTH = 0.15
    NODE_DISK = 0.4


class _Pod:
    """Resource metrics of pods. Guesses."""

    MISSING_FRACTION = 0.01
    MIN_RATE_COVERAGE = 0.3
    CPU_CAP_CHOICES = (1.0, 1.5)
    CPU_UNITS = (1, 100, 1000)  # cores, percent, millicores
    MEAN_THROTTLING = 0.03
    THROTTLED_POD_FRACTION = 0.4
    MEMORY_SIGMA = 0.08
    LOAD_MEMORY_FRACTIONS = (0, 0, 0, 0.005, 0.03)
    STEP_NOISE_PROBABILITY = 0.6
    CACHE_FRACTION = (0.02, 0.8)
    MAX_RELATIVE_LOAD = 8
    MIN_MEGABYTES = 0.3
    MEMORY_UNITS = (1, 2**20)  # MiB, bytes
    MEMORY_LIMIT_PERCENT = (5, 60)
    DISK_LOG_MEAN = 9
    DISK_LOG_SIGMA = 2
    INVERTED_READINESS_PROBABILITY = 0.85
    SCRAPE_LOSS_FACTOR = (0, 2)


class _Network:
    """Network metrics. Guesses."""

    DIRECTION_COUNT_WEIGHTS: Final = {0: 1, 1: 1, 2: 3}
    DIRECTION_SIGMA = 0.7
    BYTES_PER_PACKET = 500
    BYTES_PER_REQUEST = 2000
    IDLE_REQUEST_RATE = 0.3
    COUNTED_PROBABILITY = 0.5
    LOSS_SEVERITY = 4
    DELAY_SEVERITY = 5


class _Node:
    """Node metrics, which include the pods of other namespaces. Guesses."""

    OTHER_CORES = (0.05, 1.0)
    OTHER_MEGABYTES = (300, 4000)
    OTHER_NETWORK_RATE = (1e3, 1e5)
    OTHER_DISK_RATE = 1e5
    CPU_NAME_PROBABILITY = 0.7


def add_pod_metrics(
    propagation: FaultPropagation, sampler: MetricSampler, scraped: Floats, needs_disk: bool
) -> None:
    state, rng, effects = propagation.state, propagation.state.rng, propagation.effects
    covered = (propagation.node < state.system.node_count) & (
        rng.random(len(propagation.node)) > _Pod.MISSING_FRACTION
    )
    rows = np.flatnonzero(covered)
    labels: SeriesLabels = [(state.get_pod_name(state.pods[pod_index]), None) for pod_index in rows]
    presence = sampler.sample_instant(scraped[rows])
    # A rate needs two samples, so a new pod has none at first.
    rate_presence = presence * (sampler.sample_mean(scraped[rows]) > _Pod.MIN_RATE_COVERAGE)

    def add_series(family: MetricFamily, name: str, values: Floats) -> None:
        sampler.add_series(
            family,
            name,
            labels,
            values,
            presence if family == MetricFamily.MEMORY else rate_presence,
        )

    cores = sampler.add_noise(sampler.sample_mean(propagation.cores[rows]), *_Noise.CPU)
    limit = propagation.get_workload_attribute("core_limit")[rows]
    cores = sampler.add_aliasing(cores)
    cores = np.minimum(cores, limit * rng.sample_item(_Pod.CPU_CAP_CHOICES))
    add_series(MetricFamily.CPU, "cpu", cores * rng.sample_item(_Pod.CPU_UNITS))
    if rng.sample_bernoulli(_Exported.CPU_OF_LIMIT):
        add_series(MetricFamily.CPU, "cpu of limit", 100 * cores / limit)
    if state.profile.detailed or rng.sample_bernoulli(_Exported.THROTTLING):
        bursts = rng.exponential(_Pod.MEAN_THROTTLING, cores.shape) * (
            rng.random((len(rows), 1)) < _Pod.THROTTLED_POD_FRACTION
        )
        bursts *= rng.random(cores.shape) < rng.random()
        add_series(
            MetricFamily.CPU,
            "cpu_throttled_ratio",
            np.minimum(sampler.sample_mean(propagation.throttling[rows]) + bursts, 1),
        )

    if state.profile.has_memory:
        for name, values in _sample_memory_metrics(propagation, sampler, rows).items():
            add_series(MetricFamily.MEMORY, name, values)

    traffic = sampler.add_aliasing(sampler.sample_mean(_compute_network_rate(propagation)[rows]))
    for name in ("received", "sent")[: rng.sample_weighted(_Network.DIRECTION_COUNT_WEIGHTS)]:
        fraction = rng.lognormal(0, _Network.DIRECTION_SIGMA, limit.shape)
        add_series(
            MetricFamily.NETWORK, name, sampler.add_noise(traffic * fraction, *_Noise.NETWORK)
        )
    if state.profile.detailed or rng.sample_bernoulli(_Exported.PACKET_ERRORS):
        for name, effect in (("dropped", Effect.LOSS), ("mangled", Effect.CORRUPTION)):
            packet_rate = (
                sampler.sample_mean(effects[effect][rows])
                * traffic
                / _Network.BYTES_PER_PACKET
                * rng.sample_bernoulli(_Network.COUNTED_PROBABILITY)
            )
            add_series(MetricFamily.NETWORK, name, packet_rate)
    if needs_disk or rng.sample_bernoulli(_Exported.DISK):
        baseline_rate = rng.lognormal(_Pod.DISK_LOG_MEAN, _Pod.DISK_LOG_SIGMA, limit.shape) * (
            rng.random(limit.shape) < rng.random()
        )
        disk_rate = sampler.sample_mean(effects[Effect.DISK][rows]) + baseline_rate
        add_series(MetricFamily.DISK, "disk", sampler.add_noise(disk_rate, *_Noise.DISK))
    # Kubernetes reports these metrics, so they continue while the pod is down.
    existence = sampler.sample_instant(propagation.exists[rows])
    if rng.sample_bernoulli(
        _Exported.LIFECYCLE_IF_DETAILED if state.profile.detailed else _Exported.LIFECYCLE
    ):
        restarts = np.round(sampler.sample_instant(effects[Effect.RESTARTS][rows]))
        sampler.add_series(MetricFamily.LIFECYCLE, "restarts", labels, restarts, existence)
        ready = np.round(sampler.sample_instant(propagation.ready[rows]))
        is_inverted = rng.sample_bernoulli(_Pod.INVERTED_READINESS_PROBABILITY)
        sampler.add_series(
            MetricFamily.LIFECYCLE,
            "not_ready" if is_inverted else "ready",
            labels,
            1 - ready if is_inverted else ready,
            existence,
        )
    if state.profile.detailed:
        scrape_failures = np.maximum(
            propagation.down,
            propagation.packet_loss
            * rng.uniform(*_Pod.SCRAPE_LOSS_FACTOR, propagation.packet_loss.shape),
        )
        sampler.add_series(
            MetricFamily.LIFECYCLE,
            "scrape_failing",
            labels,
            np.round(sampler.sample_instant(scrape_failures[rows])),
            existence,
        )
    if rng.sample_bernoulli(_Exported.OTHER):  # threads, sockets, system calls
        concurrency = propagation.relative_load * (1 + np.log1p(propagation.latency[MEAN])) + 1
        active = rng.random(limit.shape) < rng.random()
        add_series(
            MetricFamily.OTHER,
            "other",
            sampler.add_noise(sampler.sample_mean(concurrency[rows]) * active, *_Noise.OTHER),
        )


def _sample_memory_metrics(
    propagation: FaultPropagation, sampler: MetricSampler, rows: Ints
) -> dict[str, Floats]:
    """Return the samples of the pods `rows`, by metric name."""
    rng, effects, column_shape = sampler.rng, propagation.effects, (len(rows), 1)
    base = propagation.get_workload_attribute("megabytes")[rows] * rng.lognormal(
        0, _Pod.MEMORY_SIGMA, column_shape
    )
    load = np.minimum(propagation.relative_load[rows], _Pod.MAX_RELATIVE_LOAD)
    usage = base * (1 + rng.sample_item(_Pod.LOAD_MEMORY_FRACTIONS) * load)
    usage = np.maximum(usage + effects[Effect.MEGABYTES][rows], _Pod.MIN_MEGABYTES)
    has_steps = rng.sample_bernoulli(_Pod.STEP_NOISE_PROBABILITY)
    add_noise = sampler.add_step_noise if has_steps else sampler.add_noise
    resident = add_noise(sampler.sample_instant(usage), *_Noise.MEMORY)
    working_set = resident + sampler.sample_instant(effects[Effect.PAGE_CACHE][rows])
    unit, metrics = rng.sample_item(_Pod.MEMORY_UNITS), {}
    if sampler.profile.has_rss:
        working_set += resident[:, :1] * rng.uniform(*_Pod.CACHE_FRACTION, column_shape)
        metrics["memory_rss_bytes"] = resident * unit
    metrics["memory_working_set_bytes"] = working_set * unit
    if rng.sample_bernoulli(_Exported.MEMORY_OF_LIMIT):
        percent = rng.uniform(*_Pod.MEMORY_LIMIT_PERCENT, column_shape)
        metrics["memory_working_set_percent"] = working_set / base * percent
    return metrics


def _compute_network_rate(propagation: FaultPropagation) -> Floats:
    severity = np.minimum(
        _Network.LOSS_SEVERITY * propagation.packet_loss
        + _Network.DELAY_SEVERITY * propagation.effects[Effect.DELAY],
        1,
    )
    traffic: Floats = (propagation.rate + _Network.IDLE_REQUEST_RATE * (1 - propagation.down)) * (
        1 + (propagation.retransmission_factor - 1) * severity
    )
    return _Network.BYTES_PER_REQUEST * traffic


def add_node_metrics(propagation: FaultPropagation, sampler: MetricSampler) -> None:
    state = propagation.state
    rng, node_effects = state.rng, state.node_effects
    labels: SeriesLabels = [
        (format_node_name(node), None) for node in range(state.system.node_count)
    ]
    presence = sampler.sample_instant(1 - node_effects[Effect.UNSCRAPED])
    column_shape = (state.system.node_count, 1)
    # Nodes also run other namespaces' pods, whose load varies.
    other_cores = sampler.add_noise(
        rng.uniform(*_Node.OTHER_CORES, column_shape) * np.ones_like(presence), *_Noise.NODE_CPU
    )
    cores = np.minimum(sampler.sample_mean(propagation.node_cores) + other_cores, NODE_CORES)
    sampler.add_series(
        MetricFamily.CPU,
        "node cpu" if rng.sample_bernoulli(_Node.CPU_NAME_PROBABILITY) else "node load",
        labels,
        cores,
        presence,
    )
    pod_megabytes = (
        propagation.get_workload_attribute("megabytes") + propagation.effects[Effect.MEGABYTES]
    ) * propagation.exists
    memory = (
        propagation.sum_by_node(pod_megabytes)
        + node_effects[Effect.MEGABYTES]
        + rng.uniform(*_Node.OTHER_MEGABYTES, column_shape)
    )
    sampler.add_series(
        MetricFamily.MEMORY,
        "node memory",
        labels,
        sampler.add_noise(sampler.sample_instant(memory), *_Noise.NODE_MEMORY),
        presence,
    )
    if rng.sample_bernoulli(_Exported.NODE_NETWORK):
        traffic = sampler.sample_mean(
            propagation.sum_by_node(_compute_network_rate(propagation))
        ) + rng.sample_log_uniform(*_Node.OTHER_NETWORK_RATE)
        sampler.add_series(
            MetricFamily.NETWORK,
            "node network",
            labels,
            sampler.add_noise(traffic, *_Noise.NODE_NETWORK),
            presence,
        )
    if state.profile.detailed or rng.sample_bernoulli(_Exported.NODE_SCRAPE_HEALTH):
        sampler.add_series(
            MetricFamily.LIFECYCLE,
            "node_scrape_failing",
            labels,
            1 - np.round(presence),
            np.ones_like(presence),
        )
    if node_effects[Effect.DISK].any() or rng.sample_bernoulli(_Exported.NODE_DISK):
        disk_rate = sampler.sample_mean(
            propagation.sum_by_node(propagation.effects[Effect.DISK]) + node_effects[Effect.DISK]
        )
        sampler.add_series(
            MetricFamily.DISK,
            "node disk",
            labels,
            sampler.add_noise(disk_rate + _Node.OTHER_DISK_RATE, *_Noise.NODE_DISK),
            presence,
        )
