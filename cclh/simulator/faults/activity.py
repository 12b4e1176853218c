"""The course of a fault over time: a step, a ramp or pulses."""

from cclh.simulator.faults.targets import NONFATAL_TYPES
from cclh.simulator.state import MAX_TIME, Schedule, SimulationState
from cclh.utils.arrays import Floats


class _Step:
    """A fault that starts abruptly. Guesses."""

    MAX_DELAY_SECONDS = 25
    MAX_DELAY_FRACTION = 0.25
    DELAY_PROBABILITY = 0.6
    PERSISTENT_PROBABILITY = 0.82
    END_FRACTION = (0.4, 1)


class _Pulses:
    """A fault that recurs. Guesses that include the periods and duty cycles of mhp."""

    PROBABILITY = 0.33
    MIN_PERIOD_SECONDS = 40
    MIN_PERIOD_INTERVALS = 3
    MIN_COUNT = 2
    DUTY_CYCLE = (0.3, 0.8)


class _Ramp:
    """A fault that grows steadily, often since before the reported onset. Guesses."""

    PROBABILITY = 0.1
    EARLY_PROBABILITY = 0.4
    BASELINE_FRACTION = (0.1, 0.9)
    DURATION_FRACTION = (0.5, 1)


def sample_start(state: SimulationState) -> float:
    """Return the time at which a fault takes effect, which often follows the recorded onset."""
    max_delay = min(
        max(_Step.MAX_DELAY_SECONDS, state.profile.interval),
        state.profile.failure_seconds * _Step.MAX_DELAY_FRACTION,
    )
    return state.rng.uniform(0, max_delay) * state.rng.sample_bernoulli(_Step.DELAY_PROBABILITY)


def sample_activity(state: SimulationState, fault_type: str, start: float) -> Floats:
    """Return the intensity, from 0 to 1, of a fault that takes effect at `start`."""
    rng, profile = state.rng, state.profile
    min_period = max(_Pulses.MIN_PERIOD_SECONDS, _Pulses.MIN_PERIOD_INTERVALS * profile.interval)
    # With a longer period, the baseline could not show that the pulses are new.
    max_period = min(profile.failure_seconds / _Pulses.MIN_COUNT, profile.baseline_seconds)
    is_gradual = fault_type in NONFATAL_TYPES
    if is_gradual and min_period < max_period and rng.sample_bernoulli(_Pulses.PROBABILITY):
        period = rng.sample_log_uniform(min_period, max_period)
        schedule = Schedule(start, period * rng.uniform(*_Pulses.DUTY_CYCLE), period)
        return state.make_pulse(start) * state.make_periodic_pulse(schedule)
    if is_gradual and rng.sample_bernoulli(_Ramp.PROBABILITY):
        if rng.sample_bernoulli(_Ramp.EARLY_PROBABILITY):
            start = -profile.baseline_seconds * rng.uniform(*_Ramp.BASELINE_FRACTION)
        seconds = (profile.failure_seconds - start) * rng.uniform(*_Ramp.DURATION_FRACTION)
        return state.make_ramp(start, seconds)
    is_persistent = rng.sample_bernoulli(_Step.PERSISTENT_PROBABILITY)
    end = MAX_TIME if is_persistent else profile.failure_seconds * rng.uniform(*_Step.END_FRACTION)
    return state.make_pulse(start, end)
