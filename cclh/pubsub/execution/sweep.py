"""Runs each fault file of a directory at several injection times, in parallel."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cclh.errors import InputError
from cclh.pubsub.constants import EDGE_FILE, FEATURE_PREFIX, LABEL_PREFIX
from cclh.pubsub.execution import csv_writer, executor
from cclh.pubsub.graph import loader, schema
from cclh.utils.processes import map_in_processes

MAX_RUNS = 100_000
_FEATURE_FILE = FEATURE_PREFIX + "_inject_at_{}.csv"


@dataclass(frozen=True)
class Case:
    """One run of a sweep."""

    name: str  # the fault file's stem
    faults: Sequence[schema.Fault]  # the earliest first; none in a healthy run

    @property
    def time(self) -> int:
        return self.faults[0].inject_at


@dataclass(frozen=True)
class Sweep:
    """The settings shared by all cases, and the writers of their outputs."""

    graph: schema.Graph
    stop: int
    seed: int
    output_directory: Path

    def reject_conflicting_runs(self, cases: Sequence[Case]) -> None:
        """Raise InputError if `cases` would overwrite the edge file of a run of another graph.

        All runs in a directory share one edge file.
        """
        edges = csv_writer.encode_pairs(self.graph.edges)
        replaced = {
            self.output_directory / case.name / _FEATURE_FILE.format(case.time) for case in cases
        }
        for directory in sorted({path.parent for path in replaced}):
            remaining = set(directory.glob(_FEATURE_FILE.format("*"))) - replaced
            if (
                remaining
                and (directory / EDGE_FILE).is_file()
                and (directory / EDGE_FILE).read_bytes() != edges
            ):
                raise InputError(
                    f"{min(remaining)} is a run of a graph with other edges, and would lose its "
                    f"{EDGE_FILE}; remove it, or name another --output_dir"
                )

    def write_csv(self, case: Case, case_index: int) -> None:
        run, directory = self._create_run(case), self.output_directory / case.name
        csv_writer.write_features(self.graph, run, directory / _FEATURE_FILE.format(case.time))
        csv_writer.write_pairs(
            run.injections, directory / f"{LABEL_PREFIX}_inject_at_{case.time}.csv"
        )
        csv_writer.write_pairs(self.graph.edges, directory / EDGE_FILE)

    def write_snapshot(self, case: Case, case_index: int) -> None:
        from cclh.pubsub.execution import snapshot_export
        from cclh.snapshot.serialization import write_snapshot

        write_snapshot(
            snapshot_export.build_snapshot(self._create_run(case)),
            self.output_directory / _format_case_name(case_index),
        )

    def write_labels(self, cases: Sequence[Case]) -> None:
        """Write the label file. The culprit of a case is the node of its earliest fault."""
        from cclh.snapshot import labels

        case_labels = [
            labels.Label(
                _format_case_name(case_index),
                case.faults[0].inject_to if case.faults else None,
                detail=f"{case.name} at {case.time}" if case.faults else None,
            )
            for case_index, case in enumerate(cases)
        ]
        labels.write_labels(case_labels, self.output_directory)

    def _create_run(self, case: Case) -> executor.Run:
        return executor.Run(self.graph, case.faults, self.stop, self.seed)


def compute_injection_times(begin: int, end: int, max_count: int) -> list[int]:
    """Return up to `max_count` evenly spaced times from `begin` to `end`, inclusive."""
    if begin + max_count >= end:
        raise InputError(
            f"--fault_begin plus --max_num_sweep is {begin + max_count}, "
            f"which must be below --fault_end {end}"
        )
    return sorted(
        {round(begin + step * (end - begin) / max(max_count - 1, 1)) for step in range(max_count)}
    )


def plan_cases(
    graph: schema.Graph, directory: Path, stop: int, injection_times: Sequence[int]
) -> list[Case]:
    """Validate all fault files in `directory`, and return one case per file and injection time."""
    paths = loader.list_yaml_files(directory)
    if len(paths) * len(injection_times) > MAX_RUNS:
        raise InputError(f"a sweep has at most {MAX_RUNS:,} runs; lower --max_num_sweep")
    cases: list[Case] = []
    paths_by_stem: dict[str, Path] = {}
    for path in paths:
        if (first := paths_by_stem.setdefault(path.stem, path)) != path:
            raise InputError(f"{first} and {path.name} would share a directory; rename one")
        faults = loader.load_faults([path], graph, stop, injection_times[-1])
        faults.sort(key=lambda fault: fault.inject_at)
        cases += [
            Case(path.stem, loader.shift_faults(faults, injection_time))
            for injection_time in injection_times
        ]
    return cases


def write_cases(
    write_case: Callable[[Case, int], None], cases: Sequence[Case], job_count: int
) -> Iterator[None]:
    """Call `write_case` for each case in up to `job_count` processes, and yield once per case."""
    worker_count = min(job_count, len(cases))
    return map_in_processes(write_case, cases, range(len(cases)), worker_count=worker_count)


def _format_case_name(case_index: int) -> str:
    return f"{case_index:06d}"
