"""Accuracy on the lab's scenarios, which are saved in build/scenarios for `cclh evaluate`."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import labs
from benchmarks.harness import ROOT, Row
from cclh.api.causes import CauseReason
from cclh.evaluation import case_results, datasets
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.importing.snapshot_importer import import_files
from cclh.model.serialization import load_model
from lab.scenarios.catalog import load_scenarios
from lab.scenarios.recording import Recorder

OUTPUT_DIRECTORY = ROOT / "build" / "scenarios"
MIN_ACCURACY = 0.9
# Only logs or metrics show these: the pods are ready, or exit with a code that names no cause.
_TELEMETRY_CAUSES = {
    CauseReason.AUTHENTICATION_FAILED,
    CauseReason.CERTIFICATE_INVALID,
    CauseReason.CONFIG_CHANGED,
    CauseReason.CONNECTION_LIMIT_REACHED,
    CauseReason.CPU_THROTTLED,
    CauseReason.DEPENDENCY_OUT_OF_MEMORY,
    CauseReason.DEPENDENCY_READ_ONLY,
    CauseReason.DEPENDENCY_TIMEOUT,
    CauseReason.PERMISSION_DENIED,
    CauseReason.RATE_LIMITED,
    CauseReason.VOLUME_FULL,
    CauseReason.VOLUME_PERMISSION_DENIED,
}


def format_fraction(matches: dict[str, bool]) -> str:
    """Return the number of true values in `matches`, and the names of the false ones."""
    misses = [name for name, is_match in matches.items() if not is_match]
    fraction = f"{len(matches) - len(misses)} of {len(matches)}"
    return f"{fraction}; not {', '.join(misses)}" if misses else fraction


def score_recordings(directory: Path) -> Iterator[Row]:
    model, cases = load_model(), datasets.read_dataset(directory)
    for onset_mode in ("given", "removed"):
        results = {
            case.label.case: case_results.evaluate_case(case, model, onset_mode) for case in cases
        }
        faults = {name: result for name, result in results.items() if result.is_fault}
        culprits = {name: fault.is_detected and fault.is_correct for name, fault in faults.items()}
        causes = {name: culprits[name] and faults[name].has_correct_cause for name in faults}
        quotes = {name: causes[name] and faults[name].has_quote for name in faults}
        harmless = {name: not results[name].is_detected for name in results if name not in faults}
        prefix = f"Scenarios, onset {onset_mode}:"
        yield Row(f"{prefix} CulpritFound with the culprit", "", format_fraction(culprits))
        yield Row(
            f"{prefix} and the cause",
            f"{MIN_ACCURACY:.0%}",
            format_fraction(causes),
            sum(causes.values()) >= MIN_ACCURACY * len(causes),
        )
        yield Row(f"{prefix} and the quote", "", format_fraction(quotes))
        yield Row(
            f"{prefix} harmless changes without CulpritFound",
            "all",
            format_fraction(harmless),
            all(harmless.values()),
        )


def score_imported_dumps(directory: Path) -> Iterator[Row]:
    """Diagnose the `kubectl get` dump of each case in `directory`, with no other file."""
    model, object_state, telemetry, harmless = load_model(), {}, {}, {}
    for case in datasets.read_dataset(directory):
        name = case.label.case
        snapshot, _ = import_files([Path(f"{directory}-objects", f"{name}.json")])
        result = case_results.evaluate_analysis(case, analyze_snapshot(snapshot), model)
        if not result.is_fault:
            harmless[name] = not result.is_detected
            continue
        group = telemetry if set(case.label.cause_reasons) <= _TELEMETRY_CAUSES else object_state
        group[name] = result.is_detected and result.is_correct and result.has_correct_cause
    for title, matches in (
        ("culprit and cause of faults in object state", object_state),
        ("harmless changes without CulpritFound", harmless),
    ):
        yield Row(
            f"Imported dumps: {title}", "all", format_fraction(matches), all(matches.values())
        )
    yield Row("Imported dumps: faults that need logs or metrics", "", format_fraction(telemetry))


def record_scenarios() -> Iterator[Row]:
    start_time, scenarios = time.monotonic(), load_scenarios()
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    recorder = Recorder(labs.get_cluster(), OUTPUT_DIRECTORY)
    failed_names = recorder.record_scenarios(list(scenarios.values()))
    verified = format_fraction({name: name not in failed_names for name in scenarios})
    yield Row("Scenarios that took effect", "all", verified, not failed_names)
    yield Row("Scenarios, time to record", "", f"{(time.monotonic() - start_time) / 60:.1f} min")


def measure_rows() -> Iterator[Row]:
    yield from labs.run_topic_in_lab("scenarios", node_count=6)
    yield from score_recordings(OUTPUT_DIRECTORY)
    yield from score_imported_dumps(OUTPUT_DIRECTORY)


if __name__ == "__main__":
    labs.print_rows(record_scenarios())
