"""Fixtures for the snapshot tests."""

import pytest

HEADER = """{"format": 1, "start": "2027-01-02T03:00:00Z", "onset": "2027-01-02T03:04:30Z",
"end": "2027-01-02T03:10:00Z"}"""


@pytest.fixture
def snapshot_directory(tmp_path):
    """A directory with a minimal valid snapshot."""
    (tmp_path / "snapshot.json").write_text(HEADER)
    (tmp_path / "instances.csv").write_text("name,kind\ncart-1,pod\n")
    return tmp_path
