"""Tests of the Slack payload."""

import re

from hypothesis import given
from hypothesis import strategies as st

from cclh.api.diagnosis import Verdict
from tests.support import incident_samples
from tests.support.incident_samples import format_slack_text


def test_slack_payload_lists_no_suspect_for_no_anomaly():
    assert "1. pod" not in format_slack_text(incident_samples.make_diagnosis(Verdict.NO_ANOMALY))


MARKUP = ["<!channel>", "<http://x|y>", "@here", "`", "```", "*", "\n", "&lt;", "\x1b[2J", "\u202e"]


@given(st.lists(st.sampled_from(MARKUP) | st.text(max_size=5), max_size=8).map("".join))
def test_slack_payload_confines_user_text_to_code_span(evidence_message):
    def mask_code_spans(text):
        return re.sub(r"`[^`\n]+`", "TEXT", text)

    text = format_slack_text(incident_samples.make_diagnosis(evidence_message=evidence_message))
    assert mask_code_spans(text) == mask_code_spans(
        format_slack_text(incident_samples.make_diagnosis())
    )
    assert not re.search("[<>\x1b\u202e]|&(?!amp;|lt;|gt;)", text)
