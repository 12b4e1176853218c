"""`cclh pubsub run`, `sweep` and `generate`. Flag names match those of the reference executor."""

import itertools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cclh.cli import common
from cclh.errors import InputError
from cclh.pubsub.constants import DEFAULT_SEED

if TYPE_CHECKING:
    from cclh.pubsub.execution import executor
    from cclh.pubsub.graph import schema


def _expand_home(text: str) -> Path:
    """Expand a leading `~/`, as the reference executor does. Shells skip it in `--flag=~/file`."""
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


def _make_path_option(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, parser=_expand_home)


def _make_time_option(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="TIME", min=1, help=help)


GraphPaths = Annotated[
    list[Path],
    _make_path_option(
        "--graph", "PATH", "A YAML file or a directory of them; repeatable. `vehicle` is shipped."
    ),
]
StopTime = Annotated[int, _make_time_option("--stop", "Only events before this time run.")]


def run_graph(
    graph: GraphPaths,
    stop: StopTime = 50,
    fault: Annotated[
        list[Path] | None, _make_path_option("--fault", "FILE", "A fault; repeatable.")
    ] = None,
    inject_at: Annotated[
        int | None,
        _make_time_option("--inject_at", "Shift all faults so that the first is at this time."),
    ] = None,
    seed: common.Seed = DEFAULT_SEED,
    feature_path: Annotated[
        Path | None,
        _make_path_option("--node_feature_output", "FILE", "CSV: all nodes after each event."),
    ] = None,
    edge_path: Annotated[
        Path | None,
        _make_path_option("--edge_index_output", "FILE", "CSV: publisher and subscriber."),
    ] = None,
    label_path: Annotated[
        Path | None,
        _make_path_option("--fault_label_output", "FILE", "CSV: each fault's node and time."),
    ] = None,
    snapshot_path: Annotated[
        Path | None,
        _make_path_option("--snapshot_output", "DIRECTORY", "A snapshot, for diagnose and report."),
    ] = None,
    viz: Annotated[bool, typer.Option("--viz", help="Animate the run in animation.html.")] = False,
    animation_path: Annotated[
        Path | None, _make_path_option("--viz_output", "FILE", "Animate the run in this HTML file.")
    ] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Print every event.")] = False,
) -> None:
    """Run a graph, with or without faults."""
    from cclh.pubsub.execution import csv_writer, executor
    from cclh.pubsub.graph import loader

    if inject_at and not fault:
        raise InputError("--inject_at needs --fault")
    animation_path = animation_path or (Path("animation.html") if viz else None)
    loaded_graph = loader.load_graph(graph)
    faults = loader.load_faults(fault or [], loaded_graph, stop, inject_at)
    # A run without faults writes no label file, but truncates one from an earlier run.
    label_path = label_path if label_path and (faults or label_path.is_file()) else None
    output_paths = [
        path
        for path in (feature_path, edge_path, label_path, snapshot_path, animation_path)
        if path
    ]
    _reject_path_conflicts(
        output_paths,
        [*loader.list_graph_files(graph), *map(loader.resolve_bundled_path, fault or [])],
    )
    for path in (feature_path, edge_path, label_path, animation_path):
        if path and path.is_dir():
            raise InputError(f"{path} is a directory; name a file")
    if snapshot_path:
        from cclh.snapshot.serialization import require_empty_directory, write_snapshot

        require_empty_directory(snapshot_path)
    _print_warnings(loaded_graph)

    # Repeating the run for each output is cheaper than storing its steps.
    runs: list[executor.Run] = []

    def create_run() -> executor.Run:
        runs.append(executor.Run(loaded_graph, faults, stop, seed))
        return runs[-1]

    # The animation and the snapshot can exceed their size limits, and the snapshot needs an unused
    # directory, so both are built before anything is written.
    page = _render_run_animation(create_run()) if animation_path else ""
    if snapshot_path:
        from cclh.pubsub.execution import snapshot_export

        write_snapshot(snapshot_export.build_snapshot(create_run()), snapshot_path)
    if animation_path:
        with csv_writer.open_atomically(animation_path) as file:
            file.write(page.encode())
    if feature_path:
        csv_writer.write_features(loaded_graph, create_run(), feature_path)
    if not runs and not trace:
        for _ in create_run():
            pass
    if edge_path:
        csv_writer.write_pairs(loaded_graph.edges, edge_path)
    if label_path:
        csv_writer.write_pairs(executor.Run(loaded_graph, faults, stop).injections, label_path)
    if trace:
        _print_trace(create_run())
    _print_summary(runs[0], output_paths)


def sweep_faults(
    graph: GraphPaths,
    fault_dir: Annotated[
        Path, _make_path_option("--fault_dir", "DIRECTORY", "Each YAML file in it is a fault.")
    ],
    output_dir: Annotated[
        Path, _make_path_option("--output_dir", "DIRECTORY", "Gets a directory for each fault.")
    ],
    stop: StopTime,
    begin: Annotated[int, _make_time_option("--fault_begin", "The first injection time.")],
    end: Annotated[int, _make_time_option("--fault_end", "The last injection time.")],
    max_time_count: Annotated[
        int, typer.Option("--max_num_sweep", min=1, max=100_000, help="Number of injection times.")
    ],
    seed: common.Seed = DEFAULT_SEED,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=256, help="Parallel runs. Default: one per core.")
    ] = None,
    snapshots: Annotated[
        bool, typer.Option("--snapshots", help="Write a labeled data set instead of CSV files.")
    ] = False,
) -> None:
    """Run each fault of a directory, injected at evenly spaced times."""
    from cclh.pubsub.execution.sweep import (
        Case,
        Sweep,
        compute_injection_times,
        plan_cases,
        write_cases,
    )
    from cclh.pubsub.graph import loader

    if end >= stop:
        raise InputError(f"--fault_end {end} must be below --stop {stop}")
    injection_times = compute_injection_times(begin, end, max_time_count)
    settings = Sweep(loader.load_graph(graph), stop, seed, output_dir)
    cases = plan_cases(settings.graph, fault_dir, stop, injection_times)
    if snapshots:
        from cclh.snapshot.serialization import require_empty_directory

        require_empty_directory(output_dir)
        cases.append(Case("healthy", []))
    else:
        settings.reject_conflicting_runs(cases)
    _print_warnings(settings.graph)
    write_case = settings.write_snapshot if snapshots else settings.write_csv
    completions = write_cases(write_case, cases, jobs or os.process_cpu_count() or 1)
    for _ in zip(
        common.track_progress(cases, "Running") if sys.stderr.isatty() else cases,
        completions,
        strict=True,
    ):
        pass
    if snapshots:
        settings.write_labels(cases)
    print(f"Wrote {len(cases):,} runs to {output_dir}", file=sys.stderr)


def generate_graph(
    out: Annotated[
        Path,
        _make_path_option("--out", "DIRECTORY", "A new directory, for graph.yaml and faults/."),
    ],
    nodes: Annotated[int, typer.Option(help="Number of nodes.")] = 45,
    faults: Annotated[int, typer.Option(min=0, max=10_000, help="Number of faults.")] = 14,
    seed: common.Seed = 0,
) -> None:
    """Write a random graph, and faults of every kind that are valid for it."""
    from cclh.pubsub.execution import csv_writer
    from cclh.pubsub.graph import generator, loader
    from cclh.snapshot.serialization import require_empty_directory

    require_empty_directory(out)
    graph = generator.generate_graph(nodes, seed)
    faults_by_name = {
        f"faults/{fault.kinds[0]}_{fault.inject_to}": fault
        for fault in generator.generate_faults(graph, faults, seed)
    }
    for name, content in {"graph": graph, **faults_by_name}.items():
        with csv_writer.open_atomically(out / f"{name}.yaml") as file:
            file.write(loader.dump_yaml(content).encode())
    sizes = f"{nodes:,} nodes, {len(graph.edges):,} edges and {len(faults_by_name):,} faults"
    print(f"Wrote {sizes} to {out}", file=sys.stderr)


def _reject_path_conflicts(output_paths: Sequence[Path], input_paths: Sequence[Path]) -> None:
    inputs, resolved_outputs = {path.resolve() for path in input_paths}, set()
    for path in output_paths:
        if path.resolve() in inputs:
            raise InputError(f"{path} is an input, and would be overwritten")
        if path.resolve() in resolved_outputs and not path.is_char_device():
            raise InputError(f"{path} is named for two outputs")
        resolved_outputs.add(path.resolve())


def _render_run_animation(run: executor.Run) -> str:
    from cclh.pubsub.execution import animation, fault_propagation

    if len(run.graph.nodes) > animation.MAX_NODES or len(run.graph.edges) > animation.MAX_EDGES:
        raise InputError(
            f"an animation shows at most {animation.MAX_NODES} nodes "
            f"and {animation.MAX_EDGES:,} edges"
        )
    propagation = fault_propagation.trace_propagation(run)
    faults = [(fault.inject_to, fault.inject_at, " and ".join(fault.kinds)) for fault in run.faults]
    return animation.render_animation(
        propagation.nodes, propagation.edges, propagation.causes, faults, run.stop
    )


def _print_trace(run: executor.Run) -> None:
    from cclh.pubsub.execution import event_log

    use_color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for line, is_abnormal in event_log.format_event_lines(run):
        print(typer.style(line, fg="red") if is_abnormal and use_color else line)


def _print_warnings(graph: schema.Graph) -> None:
    from cclh.pubsub.graph import validation

    for warning in itertools.islice(validation.list_warnings(graph), 5):
        print(warning, file=sys.stderr)


def _print_summary(run: executor.Run, output_paths: Sequence[Path]) -> None:
    """Print to standard error, so that the event log or a CSV file can be piped."""
    lines = [f"Ran {run.event_count:,} events up to time {run.stop}"]
    for fault, effect_time in zip(run.faults, run.first_effect_times, strict=True):
        outcome = "never acted" if effect_time is None else f"first acted at {effect_time}"
        lines.append(f"The fault injected into {fault.inject_to} at {fault.inject_at} {outcome}")
    print(*lines, *(f"Wrote {path}" for path in output_paths), sep="\n", file=sys.stderr)
