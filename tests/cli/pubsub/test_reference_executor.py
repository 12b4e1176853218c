"""Byte-for-byte comparison with the outputs of the reference executor."""

import re
import tarfile

import pytest

from cclh.pubsub.graph import loader


@pytest.mark.parametrize(
    ("graph", "stop", "count"),
    [("constant", 120, 8), ("small", 150, 7), ("av29", 1500, 1), ("av46", 300, 1)],
)
def test_run_output_matches_reference(shared, run_pubsub, tmp_path, graph, stop, count):
    directory, runs = shared / "pubsub", {}
    with tarfile.open(directory / "reference" / f"{graph}_stop{stop}.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            run, name = member.name.split("/")[-2:]
            runs.setdefault(run, {})[name] = archive.extractfile(member).read()
    assert len(runs) == count

    for run, expected in runs.items():
        arguments = ["run --graph", directory / "graphs" / f"{graph}.yaml", f"--stop {stop}"]
        for name in expected:
            kind, time = re.fullmatch(r"(.*?)(?:_inject_at_(\d+))?\.csv", name).groups()
            arguments.append(f"--{kind}_output {run}/{name}")
            if kind == "fault_label":
                fault = directory / "faults" / graph / f"{run}.yaml"
                arguments += ["--fault", fault, f"--inject_at {time}"]
        run_pubsub(*arguments)
        written = {path.name: path.read_bytes() for path in (tmp_path / run).iterdir()}
        assert written.keys() == expected.keys()
        assert [name for name in expected if written[name] != expected[name]] == [], run


@pytest.mark.parametrize("name", ["av29", "av46"])
def test_graph_parts_match_merged_graph_and_faults_are_valid(shared, name):
    directory = shared / "pubsub"
    graph = loader.load_graph([directory / "graphs" / f"{name}_parts"])
    assert graph.nodes == loader.load_graph([directory / "graphs" / f"{name}.yaml"]).nodes
    paths = loader.list_yaml_files(directory / "faults" / name)
    assert len(loader.load_faults(paths, graph, stop=1500)) == len(paths)
