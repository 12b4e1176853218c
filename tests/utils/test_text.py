"""Tests the escaping of untrusted text."""

from hypothesis import given
from hypothesis import strategies as st

from cclh.utils.text import sanitize_text


@given(st.text(st.characters(max_codepoint=0xFF) | st.characters(categories=["Cs", "Zl"])))
def test_sanitize_text_returns_one_line_without_control_characters(text):
    output = sanitize_text(text)
    assert len(output.splitlines()) <= 1
    assert not any(byte < 0x20 or byte == 0x7F for byte in output.encode())
