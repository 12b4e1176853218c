"""Tests of the rehearsal inputs that are stored in the package."""

from cclh.model.exemplars import flatten_inputs
from cclh.model.serialization import load_model
from cclh.simulator.cases import FAILURE_TYPES
from cclh.training.examples import build_examples
from cclh.training.rehearsal_inputs import load_rehearsal_inputs


def describe_arrays(inputs):
    return {
        key: (array.dtype.kind, array.shape[1:]) for key, array in flatten_inputs(inputs).items()
    }


def test_stored_inputs_match_shipped_model(small_dataset):
    """After a change of the model format or of the simulated types, run `make model`."""
    model = load_model()
    [example] = build_examples(small_dataset[0], model.config)
    stored = load_rehearsal_inputs(model.config)
    assert all(describe_arrays(inputs) == describe_arrays(example.inputs) for inputs in stored)
    outputs = map(model.network.run_inference, stored)
    predicted_types = {
        int(output.type_log_probs[output.culprit_log_probs.argmax()].argmax()) for output in outputs
    }
    assert len(predicted_types) >= len(FAILURE_TYPES) - 2
