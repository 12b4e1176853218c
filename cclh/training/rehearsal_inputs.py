"""The simulated cases that fine-tuning rehearses.

Simulating them takes longer than fine-tuning on a few dozen cases, so their inputs for the shipped
model's configuration are stored in the package. A model format fixes the meaning of the inputs,
and rehearsal needs no labels, so the file stays valid when the simulator changes. `make model`
rewrites it by running this module.
"""

import functools
from pathlib import Path

import numpy as np

from cclh.features.analysis.pipeline import Analysis, analyze_snapshot
from cclh.features.inputs.schema import Inputs
from cclh.model.config import ModelConfig
from cclh.model.serialization import load_model
from cclh.simulator.cases import simulate_stratified
from cclh.training.example_store import decode_example, encode_example
from cclh.training.examples import Example, build_inputs
from cclh.training.feature_cache import pack_entry, unpack_entry

_STORED_PATH = Path(__file__).with_name("rehearsal_inputs.bin")
_STORED_FORMAT = 2
# Arbitrary, but unlike the seeds of `make model` and of the regression suite.
_SEED = 7_001
# A guess: small systems, which are faster to simulate and to train on.
_MAX_PODS = 20
_CASES_PER_TYPE = 3  # tuned on bookinfo, for time
_HEALTHY_FACTOR = 3  # derived: gives about the simulator's fraction of healthy windows


def load_rehearsal_inputs(config: ModelConfig) -> list[Inputs]:
    """Return the inputs of simulated cases of every failure type, for a model with `config`."""
    if config.preset == "paper":  # its inputs are one system's metric and template names
        return []
    if config.format != _STORED_FORMAT or config.without:
        return simulate_inputs(config)
    return [decode_example(content).inputs for content in unpack_entry(_STORED_PATH.read_bytes())]


def simulate_inputs(config: ModelConfig) -> list[Inputs]:
    analyses = _simulate_analyses(_CASES_PER_TYPE)
    return [build_inputs(analysis, config) for analysis in analyses if analysis.has_data]


@functools.cache
def _simulate_analyses(count_per_type: int) -> list[Analysis]:
    healthy_count = count_per_type * _HEALTHY_FACTOR
    simulated = simulate_stratified(_SEED, count_per_type, healthy_count, _MAX_PODS)
    return [analyze_snapshot(snapshot) for snapshot, _ in simulated]


def _write_stored_inputs() -> None:
    unlabeled = (
        Example(inputs, np.zeros_like(inputs.is_workload), None)
        for inputs in simulate_inputs(load_model().config)
    )
    _STORED_PATH.write_bytes(pack_entry(list(map(encode_example, unlabeled))))


if __name__ == "__main__":
    _write_stored_inputs()
