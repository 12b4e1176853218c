"""Tests of the exemplars in a model file."""

import pytest
import torch

from cclh.errors import InputError
from cclh.model.exemplars import decode_exemplars
from cclh.model.serialization import load_model


def test_decode_exemplars_rejects_incomplete_tensors():
    with pytest.raises(InputError, match="exemplar tensors do not match"):
        decode_exemplars({"exemplars/0/target": torch.zeros(1)}, load_model().config)
