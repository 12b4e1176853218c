"""Tests atomic writes."""

import pytest

from cclh.utils.files import write_file_atomically


def test_write_file_atomically_creates_file_only_after_block(tmp_path):
    path = tmp_path / "new" / "output.txt"
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text("content")
        assert not path.exists()
    assert path.read_text() == "content"
    assert list(path.parent.iterdir()) == [path]


def test_write_file_atomically_preserves_file_on_error(tmp_path):
    path = tmp_path / "output.txt"
    path.write_text("original")
    with pytest.raises(OSError, match="disk full"), write_file_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("disk full")
    assert path.read_text() == "original"
    assert list(tmp_path.iterdir()) == [path]
