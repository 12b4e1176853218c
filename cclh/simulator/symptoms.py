"""The symptom that an alert or a user reports for a case."""

import numpy as np

from cclh.api.causes import IncidentSymptom
from cclh.api.enums import MetricFamily
from cclh.simulator.fault_propagation import MEAN, FaultPropagation

_MIN_SECONDS = 1e-6  # keeps the logarithm finite


class _Symptom:
    """Which symptom is reported. Guesses."""

    PROBABILITY = 0.4
    PROBABILITY_IF_MANAGED = 0.8
    WRONG_PROBABILITY = 0.08
    UNKNOWN_PROBABILITY = 0.03
    ENTRY_PROBABILITY = 0.6
    POD_PROBABILITY = 0.1
    FAMILY_PROBABILITY = 0.8
    ERROR_WEIGHT = 8  # the log latency ratio that is as severe as the failure of all requests
    MIN_SEVERITY = 0.15


def sample_symptom(
    propagation: FaultPropagation, faulty_workloads: set[int]
) -> IncidentSymptom | None:
    """Return a workload whose requests suffer from `faulty_workloads`, a wrong one, or None.

    Healthy cases have a symptom equally often, so that its presence does not imply a fault.
    """
    state = propagation.state
    rng, workloads = state.rng, state.system.workloads
    if state.profile.is_servers or not rng.sample_bernoulli(
        _Symptom.PROBABILITY_IF_MANAGED if state.profile.managed else _Symptom.PROBABILITY
    ):
        return None
    if rng.sample_bernoulli(_Symptom.UNKNOWN_PROBABILITY):
        return IncidentSymptom(entity="unknown-service")
    services = [index for index, workload in enumerate(workloads) if workload.runs_code]
    callers = state.system.find_callers(faulty_workloads)
    if not callers.isdisjoint(services) and not rng.sample_bernoulli(_Symptom.WRONG_PROBABILITY):
        services = [index for index in services if index in callers]
    severities = {index: _compute_severity(propagation, index) for index in services}
    services = [
        index for index in services if max(severities[index]) > _Symptom.MIN_SEVERITY
    ] or services
    if rng.sample_bernoulli(_Symptom.ENTRY_PROBABILITY):
        services = [index for index in services if workloads[index].role == "entry"] or services
    workload = rng.sample_item(services)
    entity, pods = workloads[workload].name, state.list_running_pods(workload, 0)
    if pods and rng.sample_bernoulli(_Symptom.POD_PROBABILITY):
        entity = state.get_pod_name(rng.sample_item(pods))
    if not rng.sample_bernoulli(_Symptom.FAMILY_PROBABILITY):
        return IncidentSymptom(entity=entity)
    errors, latency = severities[workload]
    return IncidentSymptom(
        entity=entity, family=MetricFamily.ERRORS if errors > latency else MetricFamily.LATENCY
    )


def _compute_severity(propagation: FaultPropagation, workload: int) -> tuple[float, float]:
    """Return the errors after the onset, and the increase in latency, on a common scale."""
    pods, is_after = propagation.workload_pods[workload], propagation.state.times >= 0
    fraction = propagation.traffic_fraction[pods]
    succeeded = fraction * (1 - propagation.errors[pods]) * (1 - propagation.down[pods])
    latency = np.log((fraction * propagation.client_latency[MEAN, pods]).sum(axis=0) + _MIN_SECONDS)
    return (
        _Symptom.ERROR_WEIGHT * (1 - succeeded.sum(axis=0)[is_after].mean()),
        latency[is_after].mean() - latency[~is_after].mean(),
    )
