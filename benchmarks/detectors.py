"""Accuracy of the default detector: as shipped, and fine-tuned on the 46-node reference graph."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator

from benchmarks import detector_cases
from benchmarks.harness import Row
from cclh.pubsub.graph import generator
from cclh.pubsub.model import detector
from cclh.pubsub.training import score_tables, scoring, synthetic_runs, trainer

_DROP_FRACTION = 0.3
_VARIANTS = ("with 30% of snapshots dropped", "without the rule", "by the rule alone")
_TRAINED_F1_TARGET, _HELD_OUT_F1_TARGET = 0.95, 0.90


def measure_rows() -> Iterator[Row]:
    shipped, vehicle = detector.load_detector(), synthetic_runs.load_vehicle_graph()
    targets = synthetic_runs.list_fault_targets(vehicle)
    held_out_targets = [
        (node, kind) for node, kind in targets if node in synthetic_runs.get_held_out_nodes(vehicle)
    ]
    training_runs = map(
        synthetic_runs.generate_training_run, range(synthetic_runs.SHIPPED_RUN_COUNT)
    )
    names = tuple(node.name for node in vehicle.nodes)
    trained_targets = {
        (run.injections[0].node, run.fault)
        for run in training_runs
        if run.names == names and len(run.injections) == 1
    }
    yield from _measure_faulty_cases(
        "vehicle, trained faults",
        shipped,
        detector_cases.sample_fault_cases(vehicle, sorted(trained_targets), 60, 0),
        _TRAINED_F1_TARGET,
    )
    yield from _measure_faulty_cases(
        "vehicle, nodes never faulted",
        shipped,
        detector_cases.sample_fault_cases(vehicle, held_out_targets, 60, 1000),
        _HELD_OUT_F1_TARGET,
    )
    random_graphs = [generator.generate_graph(60, 2_000_000 + index) for index in range(40)]
    random_graph_cases = (
        case
        for index, graph in enumerate(random_graphs)
        for case in detector_cases.sample_fault_cases(
            graph, synthetic_runs.list_fault_targets(graph), 1, 2000 + index
        )
    )
    yield from _measure_faulty_cases("unseen random graphs", shipped, random_graph_cases)
    healthy_cases = detector_cases.build_healthy_cases(vehicle, 20, 3000) + [
        case
        for graph in random_graphs[:20]
        for case in detector_cases.build_healthy_cases(graph, 1, 3100)
    ]
    yield from _measure_healthy_cases("vehicle and random graphs", shipped, healthy_cases)

    graph, faults = detector_cases.load_reference_graph("av46")
    yield from _measure_faulty_cases(
        "unseen av46", shipped, detector_cases.build_fault_cases(graph, faults, 2, 4000)
    )
    yield from _measure_healthy_cases(
        "unseen av46", shipped, detector_cases.build_healthy_cases(graph, 20, 5000)
    )

    held_out_nodes = sorted({fault.inject_to for fault in faults.values()})[::3]
    held_out_faults = {
        name: fault for name, fault in faults.items() if fault.inject_to in held_out_nodes
    }
    training_faults = {name: fault for name, fault in faults.items() if name not in held_out_faults}
    config = trainer.build_config()
    runs = (case.run for case in detector_cases.build_fault_cases(graph, training_faults, 2, 6000))
    tuned = trainer.train_detector(trainer.build_training_set(runs, config), config, shipped)
    yield from _measure_faulty_cases(
        "trained on av46, trained faults",
        tuned,
        detector_cases.build_fault_cases(graph, training_faults, 2, 7000),
        _TRAINED_F1_TARGET,
    )
    yield from _measure_faulty_cases(
        "trained on av46, nodes never faulted",
        tuned,
        detector_cases.build_fault_cases(graph, held_out_faults, 4, 8000),
        _HELD_OUT_F1_TARGET,
    )
    yield from _measure_healthy_cases(
        "trained on av46", tuned, detector_cases.build_healthy_cases(graph, 10, 9000)
    )


def _measure_faulty_cases(
    title: str,
    model: detector.Detector,
    cases: Iterable[detector_cases.DetectorCase],
    target: float | None = None,
) -> Iterator[Row]:
    observable, unobservable = [], []
    for case in cases:
        (unobservable if case.is_unobservable() else observable).append(case)
    default_result, *variant_results = _summarize_variants(model, observable)
    met = default_result.confusion.f1 >= target if target else None
    yield Row(
        f"Detector: {title}",
        f"F1 {target:.2f}" if target else "",
        detector_cases.format_summary(default_result),
        met,
    )
    for variant, summary in zip(_VARIANTS, variant_results, strict=True):
        yield Row(f"  {variant}", "", detector_cases.format_summary(summary))
    alarms = sum(len(scoring.evaluate_run(model, case.run).alarms) for case in unobservable)
    yield Row("  faults that leave no trace", "", f"{len(unobservable)} runs, {alarms} alarms")


def _measure_healthy_cases(
    title: str, model: detector.Detector, cases: list[detector_cases.DetectorCase]
) -> Iterator[Row]:
    default_result, *variant_results = (
        summary.false_alarms for summary in _summarize_variants(model, cases)
    )
    yield Row(
        f"Detector: healthy, {title}",
        "no alarm",
        f"{default_result} in {len(cases)} runs",
        not default_result,
    )
    for variant, alarms in zip(_VARIANTS, variant_results, strict=True):
        yield Row(f"  {variant}", "", str(alarms))


def _summarize_variants(
    model: detector.Detector, cases: list[detector_cases.DetectorCase]
) -> list[scoring.Summary]:
    """Return the summary of the unmodified detector, then one for each of `_VARIANTS`."""
    results = []
    for case in cases:
        run = dataclasses.replace(case.run, read_blocks=list(case.run.read_blocks()).__iter__)
        resampled = detector_cases.ResampledRun.from_run(run, model.description)
        default_result, lossy = (
            resampled.evaluate_model(model),
            scoring.evaluate_run(model, run.drop_snapshots(_DROP_FRACTION, case.seed)),
        )
        results.append(
            (
                default_result,
                lossy,
                resampled.evaluate_model(model, strict=False),
                resampled.evaluate_rule(model),
            )
        )
        if None in default_result.delays.values() or not all(
            alarm.true for alarm in default_result.alarms
        ):
            print(
                f"{default_result.title}: {score_tables.format_alarms(default_result)}",
                file=sys.stderr,
            )
    return [scoring.summarize_results(column) for column in zip(*results, strict=True)]
