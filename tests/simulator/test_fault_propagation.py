"""Tests of how the effects of a fault propagate between simulated pods."""

import dataclasses

import numpy as np
import pytest

from cclh.simulator.fault_propagation import MEAN, FaultPropagation
from cclh.simulator.profile_sampling import sample_profile
from cclh.simulator.random_generator import RandomGenerator
from cclh.simulator.state import Effect, SimulationState
from cclh.simulator.topology import Step, System, Workload


def make_workload(name, role, replicas, steps=(), visit_ratio=1.0):
    return Workload(
        name,
        role,
        depth=0,
        replicas=replicas,
        service_seconds=0.01,
        cores=0.1,
        idle_fraction=0.5,
        core_limit=4.0,
        megabytes=100.0,
        operation_mix=np.ones(1),
        steps=list(steps),
        visit_ratio=visit_ratio,
    )


def compute_effect_ratios(effect, amount):
    """Apply `effect` to pod 1, and return each pod's latency and rate relative to the baseline.

    Pod 0 calls the replicas 1 and 2. Pod 3 is unrelated, but runs on the same node as pod 1.
    """
    rng = RandomGenerator(0)
    call = Step(operation=0, callee=1, probability=1.0, critical=True, remote=False)
    workloads = [
        make_workload("front", "entry", 1, [call]),
        make_workload("api", "service", 2),
        make_workload("idle", "service", 1, visit_ratio=0.0),
    ]
    system = System(
        workloads,
        node_count=2,
        request_rate=10.0,
        hop_seconds=0.001,
        timeout=5.0,
        closed_loop=False,
    )
    profile = dataclasses.replace(
        sample_profile(rng), interval=15, baseline_seconds=120, failure_seconds=60
    )
    state = SimulationState(rng, profile, system)
    for pod, node in zip(state.pods, (0, 1, 0, 1), strict=True):
        pod.node = node
    state.add_effect(effect, state.pods[1], state.make_pulse(0) * amount)
    propagation = FaultPropagation(state)
    latency, rate = propagation.latency[MEAN], propagation.rate + 1e-9
    return latency[:, -1] / latency[:, 0], rate[:, -1] / rate[:, 0]


def test_propagation_of_stall_affects_only_callers():
    latency_ratios, _ = compute_effect_ratios(Effect.STALL, 0.5)
    assert latency_ratios[0] > 5
    assert latency_ratios[2:] == pytest.approx(1)


def test_propagation_of_cpu_stress_slows_pods_on_same_node():
    latency_ratios, _ = compute_effect_ratios(Effect.CORES, 4.0)
    assert latency_ratios[3] > 1.05
    assert latency_ratios[2] == pytest.approx(1)


def test_propagation_of_unready_pod_shifts_load_to_other_replica():
    latency_ratios, rate_ratios = compute_effect_ratios(Effect.UNREADY, 1.0)
    assert rate_ratios[2] > 1.5
    assert latency_ratios[2] > 1
