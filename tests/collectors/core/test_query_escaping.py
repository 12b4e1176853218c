"""Tests for escaping values in label matchers."""

import json
import re

import hypothesis
from hypothesis import strategies

from cclh.collectors.core import query_escaping


@hypothesis.given(strategies.sets(strategies.text(), min_size=2), strategies.text())
def test_label_matcher_matches_exactly_the_given_values(texts, other):
    pattern = json.loads(query_escaping.build_label_matcher("label", texts).removeprefix("label=~"))
    assert {text for text in (*texts, other) if re.fullmatch(pattern, text)} == texts
