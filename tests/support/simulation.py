"""Builds the initial state of a simulation with a fixed telemetry profile."""

import dataclasses

from cclh.simulator.random_generator import RandomGenerator
from cclh.simulator.state import SimulationState
from cclh.simulator.telemetry_profile import TelemetryProfile
from cclh.simulator.topology import sample_system

PROFILE = TelemetryProfile(
    interval=15,
    baseline_seconds=480,
    failure_seconds=240,
    rate_window=30,
    noise_scale=1.0,
    managed=False,
    replicated=True,
    has_placement=True,
    has_node_rows=True,
    has_node_metrics=True,
    has_resources=True,
    server_coverage=1.0,
    client_metrics="peer",
    is_proxy_measured=False,
    has_pod_labels=True,
    has_errors=True,
    has_call_table=True,
    has_spans=False,
    has_logs=False,
    has_events=True,
)


def make_state(seed, min_nodes=2, **profile_fields):
    """Return the state of a random system. `profile_fields` override those of `PROFILE`."""
    rng, profile = RandomGenerator(seed), dataclasses.replace(PROFILE, **profile_fields)
    system = sample_system(rng, profile)
    system = dataclasses.replace(system, node_count=max(system.node_count, min_nodes))
    return SimulationState(rng, profile, system)
