"""Tests the parsing and formatting of Kubernetes quantities."""

import pytest
from kubernetes.utils import parse_quantity as parse_reference_quantity

from cclh.utils.quantities import format_quantity, parse_quantity


@pytest.mark.parametrize("suffix", ["", *"numkMGTPE", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "e3"])
@pytest.mark.parametrize("number", ["0", "1.5", "250"])
def test_quantities_agree_with_the_kubernetes_client(number, suffix):
    expected = float(parse_reference_quantity(number + suffix))
    assert parse_quantity(number + suffix) == pytest.approx(expected)


@pytest.mark.parametrize("text", [None, "", "Mi", "1x", "nan", "1e999"])
def test_an_invalid_quantity_is_zero(text):
    assert parse_quantity(text) == 0


@pytest.mark.parametrize(("text", "resource"), [("250m", "cpu"), ("4", "cpu"), ("1.5Gi", "memory")])
def test_formatting_inverts_parsing(text, resource):
    assert format_quantity(parse_quantity(text), resource) == text
