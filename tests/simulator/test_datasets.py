"""Tests of writing simulated cases in parallel."""

from cclh.simulator import datasets


def test_write_cases_output_is_independent_of_worker_count(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "_CASES_PER_TASK", 2)
    outputs = []
    for max_workers in (1, 2):
        directory = tmp_path / str(max_workers)
        labels = list(datasets.write_cases(directory, 3, 6, max_workers))
        files = {path.relative_to(directory): path.read_bytes() for path in directory.glob("*/*")}
        outputs.append((labels, files))
    assert len(outputs[0][0]) == 6
    assert outputs[0] == outputs[1]
