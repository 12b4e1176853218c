"""Fixtures for the pub-sub tests: a small graph, input files, and `cclh pubsub` in process."""

import sys
import textwrap

import numpy as np
import pytest

from cclh.cli import main
from cclh.pubsub.graph import schema
from cclh.pubsub.training import synthetic_runs


def make_callback(topic, low=0):
    return {"publish": [{"topic": topic, "value_range": [low, low + 9], "delay_range": [1, 2]}]}


def make_subscription(topic, **fields):
    return {"topic": topic, "valid_range": [0, 9], **fields}


def simulate_snapshots(graph, faults=(), stop=400):
    """Return the edges and all snapshots of a run."""
    run = synthetic_runs.simulate_run(graph, faults, stop, 1)
    return run.edges, np.concatenate(list(run.read_blocks()))


@pytest.fixture(scope="session")
def chain():
    """source -> relay -> fuser -> sink, and beacon -> fuser. Faults propagate downstream."""
    relay = {
        "nominal_callback": make_callback("clean"),
        "invalid_input_callback": make_callback("clean", 50),
    }
    drop_output = {"fault": {"affect_publish": {"topic": "fused", "drop": 3}}}
    fuser = [
        make_subscription("clean", watchdog=15, lost_input_callback=drop_output),
        make_subscription("pulse"),
    ]
    nodes = [
        {"name": "source", "loop": {"period": 10, "callback": make_callback("raw")}},
        {"name": "relay", "subscribe": [make_subscription("raw", **relay)]},
        {
            "name": "fuser",
            "loop": {"period": 10, "callback": make_callback("fused")},
            "subscribe": fuser,
        },
        {"name": "sink", "subscribe": [make_subscription("fused")]},
        {"name": "beacon", "loop": {"period": 4, "callback": make_callback("pulse")}},
    ]
    return schema.Graph.model_validate({"nodes": nodes})


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="graph.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def run_pubsub(monkeypatch, tmp_path, capsys):
    """Run `cclh pubsub` in a temporary directory, assert its exit status and return its output."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        argv = [
            word
            for argument in arguments
            for word in (argument.split() if isinstance(argument, str) else [str(argument)])
        ]
        monkeypatch.setattr(sys, "argv", ["cclh", "pubsub", *argv])
        with pytest.raises(SystemExit) as exit_info:
            main.main()
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return output

    return run_command
