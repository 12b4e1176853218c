"""Tests of data-parallel training with torchrun."""

import socket
import subprocess
import sys

import pytest

from cclh.model.serialization import load_model
from tests.support.training import EpochRecorder, train_model

TORCHRUN = (sys.executable, "-m", "torch.distributed.run")
TIMEOUT_SECONDS = 300
# Dropout is disabled, because each process would draw a different mask. The iteration limit is that
# of the `reduced_layer_fit` fixture. The second node is killed, with its torchrun, after 2 epochs.
WORKER_SCRIPT = """
import os, signal
from cclh.cli.main import main
from cclh.model import network
from cclh.training import cluster_specific, loop

def run_epoch(runner, examples, number, run_epoch=loop._EpochRunner.run_epoch):
    if number == 3 and os.environ["GROUP_RANK"] == "1":
        os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
    return run_epoch(runner, examples, number)

loop._EpochRunner.run_epoch = run_epoch
network._INPUT_DROPOUT = 0
cluster_specific._MAX_ITERATIONS = 2
main()
"""


def run_on_two_nodes(arguments):
    """Run torchrun as a Job's two pods do, and return the first one's result."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = (*TORCHRUN, "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}")
    with subprocess.Popen([*command, "--node-rank=1", *arguments]) as second_node:
        try:
            return run_process(*command, "--node-rank=0", *arguments)
        finally:
            second_node.terminate()


def run_process(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def parse_losses(process):
    lines = process.stderr.splitlines()
    return [float(line.split()[3]) for line in lines if line.startswith("epoch ")]


@pytest.mark.usefixtures("reduced_layer_fit")
def test_two_processes_resume_after_loss_of_one_and_match_one_process(
    small_dataset, tmp_path, monkeypatch
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("cclh.model.network._INPUT_DROPOUT", 0)
    script_path, model_path = tmp_path / "worker.py", tmp_path / "model"
    script_path.write_text(WORKER_SCRIPT)
    arguments = (
        *(script_path, "train", small_dataset[0].dataset, "--out", model_path),
        *("--scratch", "--epochs", "4"),
    )
    survivor = run_on_two_nodes(arguments)
    assert survivor.returncode == 1 and len(parse_losses(survivor)) == 2, survivor.stderr

    process = run_process(
        *(*TORCHRUN, "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"),
        *("--local-addr=127.0.0.1", *arguments),
    )
    assert process.returncode == 0, process.stderr
    assert not (tmp_path / "model.checkpoint").exists()

    recorder = EpochRecorder()
    expected_model = train_model(small_dataset, recorder, epochs=4)
    losses = parse_losses(survivor) + parse_losses(process)
    assert losses == pytest.approx(recorder.losses, abs=0.01)
    analysis = small_dataset[0].load_analysis()
    assert load_model(model_path).predict(analysis).culprit_probabilities == pytest.approx(
        expected_model.predict(analysis).culprit_probabilities, abs=0.02
    )
