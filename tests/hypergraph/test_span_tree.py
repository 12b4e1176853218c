"""Tests of the sorting that links spans to their parents."""

import numpy as np

from cclh.hypergraph import span_tree


def test_argsort_hashes_is_stable_when_hashes_share_their_high_bits():
    rng = np.random.default_rng(0)
    high_bits = rng.integers(2**64, size=20, dtype=np.uint64)
    hashes = rng.choice(high_bits, 1000) ^ rng.integers(30, size=1000, dtype=np.uint64)
    assert span_tree._argsort_hashes(hashes).tolist() == np.argsort(hashes, kind="stable").tolist()
