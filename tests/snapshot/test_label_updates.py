import pytest

from cclh.errors import InputError
from cclh.snapshot.labels import Label, read_labels, update_label


@pytest.fixture
def dataset(tmp_path):
    for case in ("a", "b", "=c"):
        (tmp_path / case).mkdir()
    return tmp_path


def test_update_keeps_everything_else_in_file(dataset):
    path = dataset / "Labels.csv"
    path.write_bytes(
        '\ufeffOutages\r\nCase;Culprit;Note\r\na;db;"x;\ny"\r\n\r\nb;web;é\r\n'.encode()
    )
    path.chmod(0o640)
    update_label(dataset, "b", {"culprit": "api", "fault": "cpu", "quote": ""})
    expected = '\ufeffOutages\r\nCase;Culprit;Note;fault\r\na;db;"x;\ny";\r\nb;api;é;cpu\r\n'
    assert path.read_bytes().decode() == expected
    assert path.stat().st_mode & 0o777 == 0o640


def test_update_creates_file_escapes_formulas_and_deletes_rows(dataset):
    update_label(dataset, "a", {"culprit": "db"})
    update_label(dataset, "=c", {"culprit": "api"})
    update_label(dataset, "a", None)
    update_label(dataset, "b", None)
    assert read_labels(dataset) == [Label("=c", "api")]
    assert "\n'=c," in (dataset / "labels.csv").read_text()


@pytest.mark.parametrize(("content", "case"), [("name\nx\n", "a"), ("case,culprit\n", "../a")])
def test_invalid_file_or_case_changes_nothing(dataset, content, case):
    (dataset / "labels.csv").write_text(content)
    with pytest.raises(InputError):
        update_label(dataset, case, {"culprit": "db"})
    assert (dataset / "labels.csv").read_text() == content


def test_case_that_cannot_be_read_back_leaves_file_valid(tmp_path):
    for case in ("=first", "second "):
        (tmp_path / case).mkdir()
    update_label(tmp_path, "=first", {"culprit": "api"})
    with pytest.raises(InputError, match="rename its directory"):
        update_label(tmp_path, "second ", {"culprit": "api"})
    assert [label.case for label in read_labels(tmp_path)] == ["=first"]
