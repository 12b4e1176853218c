"""Tests of `cclh pubsub run`, `sweep` and `generate`."""

import os
import re
import shutil
import subprocess
import sys

import polars as pl
import pytest

from cclh.pubsub.execution import executor, snapshot_export, sweep
from cclh.pubsub.graph import loader
from cclh.snapshot import labels
from cclh.snapshot.serialization import read_snapshot

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
GRAPH = """
    nodes:
      - name: camera
        loop:
          period: 10
          callback: {publish: [{topic: image, value_range: [0, 9], delay_range: [1, 3]}]}
      - name: detector
        subscribe:
          - topic: image
            valid_range: [0, 9]
            watchdog: 15
            nominal_callback: {publish: [{topic: boxes, value_range: [1, 5]}]}
      - name: tracker
        subscribe: [{topic: boxes, valid_range: [1, 5], watchdog: 20}]
"""
FAULTS = {
    "crash": "{inject_to: camera, inject_at: 200, crash: true}",
    "mutation": "{inject_to: detector, inject_at: 100, affect_publish: {topic: boxes, value: 77}}",
}
SWEEP = "sweep --graph graph.yaml --fault_dir faults --stop 300 --fault_begin 100 --fault_end 201"


@pytest.fixture(autouse=True)
def input_files(write_file):
    write_file(GRAPH)
    for name, text in FAULTS.items():
        write_file(text, f"faults/{name}.yaml")


def read_files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def test_run_labels_and_logs_several_faults(run_pubsub, tmp_path):
    output = run_pubsub(
        "run --graph graph.yaml --stop 300 --fault faults/crash.yaml --fault faults/mutation.yaml",
        "--fault_label_output label.csv --trace",
    )
    assert (tmp_path / "label.csv").read_bytes() == b"1,100\r\n0,200\r\n"
    assert re.search(r"10\d detector received image=\d; published mutated boxes=77\n", output.out)
    assert "200 camera   fault injected\n" in output.out
    assert "220 tracker  lost input on boxes\n" in output.out
    assert "into camera at 200 first acted at 200" in output.err


def test_run_warns_about_misspelled_topic(run_pubsub, write_file):
    write_file(GRAPH.replace("- topic: image", "- topic: Image"))
    assert (
        "No node publishes Image; did you mean image?" in run_pubsub("run --graph graph.yaml").err
    )


def test_commands_warn_about_ineffective_callback_fault(run_pubsub, write_file):
    lost = "lost_input_callback: {fault: {affect_publish: {topic: boxs, drop: 1}}}"
    write_file(GRAPH.replace("watchdog: 15", f"watchdog: 15\n            {lost}"))
    for command in ("run --graph graph.yaml", f"{SWEEP} --output_dir o --max_num_sweep 1 --jobs 1"):
        assert "detector does not publish boxs; did you mean boxes?" in run_pubsub(command).err


def test_run_expands_tilde_in_paths(run_pubsub, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run_pubsub("run --graph=~/graph.yaml --edge_index_output=~/edges")
    assert (tmp_path / "edges").read_bytes() == b"0,1\r\n1,2\r\n"


def test_healthy_run_truncates_existing_label(run_pubsub, tmp_path):
    healthy = "run --graph graph.yaml --stop 300 --fault_label_output label.csv"
    run_pubsub(healthy)
    assert not (tmp_path / "label.csv").exists()
    run_pubsub(healthy, "--fault faults/crash.yaml")
    run_pubsub(healthy)
    assert (tmp_path / "label.csv").read_bytes() == b""


def test_run_allows_outputs_in_snapshot_directory(run_pubsub, tmp_path):
    run_pubsub("run --graph graph.yaml --snapshot_output out --viz_output out/run.html")
    assert {"snapshot.json", "run.html"} <= set(read_files(tmp_path / "out"))


def test_run_output_is_determined_by_seed(run_pubsub, tmp_path):
    for name, seed in (("default", ""), ("same", "--seed 24"), ("other", "--seed 1")):
        outputs = f"--node_feature_output {name}/f.csv --snapshot_output {name}/s"
        assert not run_pubsub(f"run --graph graph.yaml --stop 300 {outputs} {seed}").out
    default, same, other = (read_files(tmp_path / name) for name in ("default", "same", "other"))
    assert default == same
    assert default["f.csv"] != other["f.csv"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("run --graph nowhere.yaml", "nowhere.yaml: No such file"),
        ("run --graph graph.yaml --inject_at 5", "--inject_at needs --fault"),
        ("run --graph graph.yaml --edge_index_output graph.yaml", "would be overwritten"),
        ("run --graph graph.yaml --edge_index_output a --node_feature_output a", "two outputs"),
        (
            "run --graph graph.yaml --node_feature_output a --edge_index_output faults",
            "a directory",
        ),
        ("run --graph graph.yaml --fault faults/crash.yaml --inject_at 70", "is moved to 70"),
        ("run --graph graph.yaml --snapshot_output faults", "already exists"),
        ("run --graph graph.yaml --snapshot_output s --stop 1000000", "lower --stop"),
        (f"{SWEEP} --output_dir out --max_num_sweep 101", "must be below --fault_end"),
        (f"{SWEEP} --output_dir out --max_num_sweep 2 --stop 201", "must be below --stop"),
        ("generate --out out --nodes 1", "2 to 10,000 nodes"),
    ],
)
def test_rejected_command_changes_no_files(run_pubsub, tmp_path, arguments, expected):
    before = read_files(tmp_path)
    assert expected in run_pubsub(arguments, status=1).err
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(
    ("begin", "end", "max_count", "expected"),
    [(10, 15, 3, [10, 12, 15]), (11, 16, 3, [11, 14, 16]), (10, 20, 1, [10])],
)
def test_injection_times_round_half_to_even(begin, end, max_count, expected):
    assert sweep.compute_injection_times(begin, end, max_count) == expected


def test_parallel_sweep_matches_single_runs(run_pubsub, tmp_path):
    run_pubsub(SWEEP, "--max_num_sweep 3 --output_dir swept --jobs 2 --seed 7")
    for name in FAULTS:
        for time in (100, 150, 201):
            run_pubsub(
                f"run --graph graph.yaml --stop 300 --fault faults/{name}.yaml --inject_at {time}",
                f"--node_feature_output single/{name}/node_feature_inject_at_{time}.csv",
                f"--fault_label_output single/{name}/fault_label_inject_at_{time}.csv",
                f"--edge_index_output single/{name}/edge_index.csv --seed 7",
            )
    assert read_files(tmp_path / "swept") == read_files(tmp_path / "single")


def test_sweep_rejects_existing_runs_of_another_graph(run_pubsub, write_file, tmp_path):
    command = f"{SWEEP} --output_dir out --jobs 1 --max_num_sweep"
    run_pubsub(command, "3")
    run_pubsub(command, "2")
    before = read_files(tmp_path / "out")
    write_file(GRAPH.replace("[{topic: boxes, valid", "[{topic: image, valid"))
    assert (
        "inject_at_150.csv is a run of a graph with other" in run_pubsub(command, "2", status=1).err
    )
    assert read_files(tmp_path / "out") == before
    run_pubsub(command, "3")
    assert (tmp_path / "out/crash/edge_index.csv").read_bytes() == b"0,1\r\n0,2\r\n"


def test_sweep_writes_labeled_snapshots(run_pubsub, tmp_path):
    run_pubsub(SWEEP, "--max_num_sweep 1 --output_dir set --snapshots --jobs 1")
    case_labels = labels.read_labels(tmp_path / "set")
    assert [label.culprit for label in case_labels] == ["camera", "detector", None]
    crashed, mutated, healthy = (
        read_snapshot(tmp_path / "set" / label.case) for label in case_labels
    )

    assert healthy.logs.is_empty()
    sent = healthy.metrics.filter(entity="camera", metric="messages_sent_per_second")
    assert sent["value"].to_list() == pytest.approx([0.1] * 17)
    parents = healthy.spans.select("trace_id", parent_id="span_id", parent="operation")
    links = healthy.spans.join(parents, on=["trace_id", "parent_id"], how="left")
    assert set(links.select("parent", "instance", "kind", "operation", "topic").rows()) == {
        (None, "camera", "producer", "send image", "image"),
        ("send image", "detector", "consumer", "process image", "image"),
        ("process image", "detector", "producer", "send boxes", "boxes"),
        ("send boxes", "tracker", "consumer", "process boxes", "boxes"),
    }

    assert mutated.logs.select("instance", "line").rows() == [
        ("tracker", "ERROR invalid value 77 on boxes, expected 1 to 5")
    ]
    assert mutated.spans.filter("error")["instance"].to_list() == ["tracker"]

    assert set(crashed.logs["instance"]) == {"detector", "tracker"}
    last = crashed.metrics.filter(entity="camera")["time"].max()
    assert (last - crashed.start).total_seconds() == 90


def test_snapshot_is_unchanged_by_ineffective_fault(tmp_path):
    graph = loader.load_graph([tmp_path / "graph.yaml"])
    ineffective_faults = loader.load_faults(
        [tmp_path / "faults/mutation.yaml"], graph, 300, inject_at=299
    )
    faulty, healthy = (
        snapshot_export.build_snapshot(executor.Run(graph, faults, 300))
        for faults in (ineffective_faults, [])
    )
    for name, value in vars(faulty).items():
        other = getattr(healthy, name)
        assert value.equals(other) if isinstance(value, pl.DataFrame) else value == other


def test_diagnose_identifies_crashed_node_in_snapshot(run_pubsub, tmp_path):
    from cclh.diagnosis import engine
    from cclh.model.serialization import load_model
    from cclh.reports.rendering import render_report

    run_pubsub("run --graph vehicle --fault vehicle/faults/crash_front_camera.yaml --stop 480",
           "--snapshot_output run")  # fmt: skip
    snapshot = read_snapshot(tmp_path / "run")
    diagnosis = engine.diagnose_snapshot(snapshot, load_model(None))
    assert diagnosis.suspects[0].name == "front_camera"
    assert "front_camera" in render_report(snapshot, diagnosis, "html")


def test_sweep_accepts_generated_graph(run_pubsub, tmp_path):
    run_pubsub("generate --out random --nodes 12 --faults 7 --seed 3")
    run_pubsub(
        "sweep --graph random --fault_dir random/faults --output_dir out --stop 60",
        "--fault_begin 10 --fault_end 30 --max_num_sweep 2 --jobs 1",
    )
    assert len(read_files(tmp_path / "out")) == 7 * 5


def test_animation_is_self_contained_and_escapes_names(run_pubsub, write_file, tmp_path):
    write_file(GRAPH.replace("tracker", "'</script><img src=x>'"))
    run_pubsub("run --graph graph.yaml --fault faults/crash.yaml --stop 300 --viz")
    page = (tmp_path / "animation.html").read_text("utf-8")
    assert page.count("</script>") == 1
    assert "<img" not in page
    assert "http" not in page.replace("http-equiv", "")
    assert re.findall(r'class="box node bad" data-transitions="(\d+) "', page) == [
        "200",
        "210",
        "220",
    ]


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_animation_plays_to_end_in_browser(run_pubsub, tmp_path):
    """Replaces requestAnimationFrame, so that playback takes no real time."""
    run_pubsub("run --graph graph.yaml --fault faults/crash.yaml --stop 300 --viz")
    page = tmp_path / "animation.html"
    clock = "let n = 0; requestAnimationFrame = f => ++n < 400 && queueMicrotask(() => f(n * 100))"
    page.write_text(f"<script>{clock}</script>{page.read_text('utf-8')}", "utf-8")
    command = [
        CHROMIUM,
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *(f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()),
    ]
    process = subprocess.run(command, capture_output=True, text=True, timeout=180)
    if "sandbox" in process.stderr and not process.stdout:
        pytest.skip("Chromium's sandbox cannot start here")
    assert '<b id="clock">300</b>: <b id="count">3</b>' in process.stdout


def test_run_imports_no_heavy_modules(tmp_path):
    program = (
        "import sys; from cclh.cli import main; "
        "main.app(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    )
    arguments = "pubsub run --graph graph.yaml --node_feature_output out.csv".split()  # noqa: SIM905
    process = subprocess.run(
        [sys.executable, "-c", program, *arguments], cwd=tmp_path, capture_output=True, check=True
    )
    assert not {b"numpy", b"polars", b"torch", b"rich", b"jinja2"} & set(process.stdout.split())
