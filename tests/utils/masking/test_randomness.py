"""Tests of the detection of random tokens that have no key."""

import random
import string
import uuid

import polars as pl
import pytest

from cclh.utils import masking

ALPHANUMERIC = string.ascii_letters + string.digits


def compute_masked_fraction(values, form="got {} here"):
    lines = pl.Series([form.format(value) for value in values])
    return (masking.mask_series(lines) != lines).mean()


@pytest.mark.parametrize(
    ("alphabet", "length", "min_fraction"),
    [
        (ALPHANUMERIC, 20, 0.93),
        (ALPHANUMERIC, 32, 0.98),
        (ALPHANUMERIC + "+/", 40, 0.98),
        (ALPHANUMERIC + "-_", 43, 0.98),
        (string.ascii_letters, 32, 0.93),
        (string.ascii_lowercase + string.digits, 32, 0.93),
        (string.ascii_uppercase + "234567", 32, 0.93),
    ],
)
def test_random_tokens_without_a_key_are_masked(alphabet, length, min_fraction):
    generator = random.Random(length)
    tokens = ["".join(generator.choices(alphabet, k=length)) for _ in range(300)]
    assert compute_masked_fraction(tokens) >= min_fraction


def test_generated_ids_are_preserved():
    generator = random.Random(0)

    def generate_suffix(length):
        return "".join(generator.choices("bcdfghjklmnpqrstvwxz2456789", k=length))

    for _ in range(300):
        pod = f"cart-{generate_suffix(10)}-{generate_suffix(5)}"
        identifier = uuid.UUID(bytes=generator.randbytes(16))
        line = (
            f"{pod} {identifier} {str(identifier).upper()} {identifier.hex} {identifier.hex[:16]} "
            f"sha256:{generator.randbytes(32).hex()} /var/log/pods/shop_{pod}_{identifier}/Cart/0 "
            f"{generator.randrange(15 * 10**14, 2 * 10**15)} {generator.randrange(10**18, 2**63)}"
        )
        if " 62" not in line:  # a 19-digit UnionPay number is indistinguishable from an id
            assert masking.mask_text(line) == line
