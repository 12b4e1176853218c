"""Tests of the random systems of the service simulator."""

from cclh.simulator.profile_sampling import sample_profile
from cclh.simulator.random_generator import RandomGenerator
from cclh.simulator.topology import sample_system


def test_sample_system_returns_5_to_1000_pods():
    for seed in range(200):
        rng = RandomGenerator(seed)
        workloads = sample_system(rng, sample_profile(rng)).workloads
        pod_count = sum(workload.replicas for workload in workloads if workload.is_scheduled)
        assert 5 <= pod_count <= 1000


def test_sample_system_gives_each_proxy_one_callee_and_calls_only_later_workloads():
    proxy_count = 0
    for seed in range(100):
        rng = RandomGenerator(seed)
        for index, workload in enumerate(sample_system(rng, sample_profile(rng)).workloads):
            callees = [step.callee for step in workload.steps if step.callee is not None]
            assert all(callee > index for callee in callees)
            assert not workload.is_proxy or len(callees) == 1
            proxy_count += workload.is_proxy
    assert proxy_count
