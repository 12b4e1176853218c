"""Tests decoding Docker json-file log records."""

import json

import hypothesis
import polars as pl
from hypothesis import strategies

from cclh.snapshot import docker_logs


@hypothesis.settings(derandomize=True, deadline=None)
@hypothesis.given(strategies.text() | strategies.just(r'a\n","stream":"stdout"'))
def test_unwrap_docker_logs_returns_original_line(line):
    docker = {"log": f"{line}\n", "stream": "stdout", "time": "now"}
    fluent_bit = {"time": "now", "stream": "stderr", "_p": "F", "log": f"{line}\n"}
    wrapped = pl.Series([json.dumps(docker, separators=(",", ":")), json.dumps(fluent_bit)])
    assert docker_logs.unwrap_docker_logs(wrapped).to_list() == [line, line]


def test_unwrap_docker_logs_preserves_other_lines():
    lines = ["plain", '{"log":"own field"}', '{"stream":"stdout","msg":"a"}', '{"log":"cut o']
    assert docker_logs.unwrap_docker_logs(pl.Series(lines)).to_list() == lines
