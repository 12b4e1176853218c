"""Tests of the executor and of the outputs derived from its steps."""

import csv
import random

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cclh.errors import InputError
from cclh.pubsub.execution import csv_writer, executor, fault_propagation, recording
from cclh.pubsub.graph import generator, loader, schema, validation

PAIR = """
nodes:
  - name: source
    loop:
      period: 10
      callback: {publish: [{topic: raw, value_range: [5, 5], delay_range: [1, 1]}]}
  - name: sink
    subscribe: [{topic: raw, valid_range: [0, 9], watchdog: 12}]
"""


def parse_graph(text=PAIR):
    return schema.Graph.model_validate(yaml.safe_load(text))


def make_fault(node, effects, inject_at=20):
    return schema.Fault(inject_to=node, inject_at=inject_at, **yaml.safe_load(effects))


def get_action_times(steps, action):
    return [step.time for step in steps if step.action == action]


@st.composite
def generate_cases(draw):
    """A random graph, a fault that fits it, and a seed."""
    seed = draw(st.integers(0, 2**32))
    graph = generator.generate_graph(draw(st.integers(2, 12)), seed)
    node = draw(st.integers(0, len(graph.nodes) - 1))
    kind = draw(st.sampled_from(generator.list_fault_kinds(graph, node)))
    return (
        graph,
        generator.generate_fault(graph, node, kind, draw(st.integers(1, 100)), 60, seed),
        seed,
    )


@pytest.mark.parametrize(
    ("node", "effects", "received", "invalid", "lost"),
    [
        ("source", "crash: true", [1, 11], [], [24, 36, 48]),
        ("sink", "crash: true", [1, 11], [], []),
        ("source", "affect_loop: {drop: 2}", [1, 11, 41, 51], [], [24, 36]),
        ("source", "affect_loop: {delay: 7, count: 2}", [1, 11, 35, 45, 55], [], [24]),
        ("sink", "affect_receive: {topic: raw, drop: 1}", [1, 11, 31, 41, 51], [], [24]),
        (
            "sink",
            "affect_receive: {topic: raw, delay: 2, count: 2}",
            [1, 11, 25, 31, 41, 51],
            [],
            [24],
        ),
        ("source", "affect_publish: {topic: raw, drop: 3}", [1, 11, 51], [], [24, 36, 48]),
        (
            "source",
            "affect_publish: {topic: raw, value: -1, count: 2}",
            [1, 11, 41, 51],
            [21, 31],
            [],
        ),
    ],
)
def test_fault_kind_produces_expected_events(node, effects, received, invalid, lost):
    steps = list(executor.Run(parse_graph(), [make_fault(node, effects)], 60))
    assert [get_action_times(steps, a) for a in ("received", "invalid", "lost")] == [
        received,
        invalid,
        lost,
    ]


def test_drop_takes_precedence_over_older_mutation():
    faults = [
        make_fault("source", "affect_publish: {topic: raw, drop: 1}", inject_at=25),
        make_fault("source", "affect_publish: {topic: raw, value: 0, count: 2}", inject_at=15),
    ]
    run = executor.Run(parse_graph(), faults, 60)
    statuses = [message.status for step in run for message in step.published]
    assert statuses == ["sent", "sent", "mutated", "dropped", "mutated", "sent"]
    assert (run.injections, run.first_effect_times) == ([(0, 15), (0, 25)], [20, 30])


def test_effects_of_one_fault_share_use_count():
    """The delayed delivery consumes the shared count, so no loop iteration is dropped."""
    self_subscribed = PAIR.replace("  - name: sink\n", "")
    both = "{affect_loop: {drop: 1}, affect_receive: {topic: raw, delay: 10, count: 2}}"
    steps = list(
        executor.Run(parse_graph(self_subscribed), [make_fault("source", both, inject_at=21)], 60)
    )
    assert (get_action_times(steps, "delayed"), get_action_times(steps, "dropped loop")) == (
        [21, 31],
        [],
    )


@given(st.integers(0, 2**32), st.integers(-50, 50), st.integers(0, 2**40), st.integers(0, 8))
def test_random_draws_match_randint(seed, low, width, max_delay):
    text = PAIR.replace("[5, 5]", f"[{low}, {low + width}]").replace("[1, 1]", f"[0, {max_delay}]")
    arrivals = [
        (step.message.value, step.time - step.message.sent_at)
        for step in executor.Run(parse_graph(text), [], 50, seed)
        if step.message
    ]
    rng = random.Random(seed)
    assert arrivals == [
        (rng.randint(low, low + width), rng.randint(0, max_delay)) for _ in range(5)
    ]


@pytest.mark.parametrize("delays", ["[1, 1]", "[0, 1]"])
def test_run_rejects_cycle_that_multiplies_messages(delays, monkeypatch):
    monkeypatch.setattr(executor, "MAX_BACKLOG", 1000)
    entries = ", ".join([f"{{topic: echo, value_range: [0, 0], delay_range: {delays}}}"] * 3)
    graph = parse_graph(f"""
        nodes:
          - name: hall
            loop: {{period: 10, callback: {{publish: [{entries}]}}}}
            subscribe:
              - {{topic: echo, valid_range: [0, 0], nominal_callback: {{publish: [{entries}]}}}}
    """)
    with pytest.raises(InputError, match="cycle that multiplies them near hall"):
        list(executor.Run(graph, [], 1000))


@given(generate_cases())
def test_run_matches_healthy_run_until_first_effect(case):
    graph, injected, seed = case
    validation.validate_graph(graph)
    validation.validate_fault(injected, graph)
    healthy = list(executor.Run(graph, [], 150, seed))
    assert {step.action for step in healthy} <= {"loop", "received", "polled"}
    run = executor.Run(graph, [injected], 150, seed)
    faulty = [step for step in run if step.action != "injected"]
    assert [step.time for step in faulty] == sorted(step.time for step in faulty)
    first_effect_time = run.first_effect_times[0] or 150
    assert first_effect_time >= injected.inject_at
    assert [s for s in faulty if s.time < first_effect_time] == [
        s for s in healthy if s.time < first_effect_time
    ]


@given(generate_cases())
def test_recording_matches_csv_file(tmp_path_factory, case):
    graph, injected, seed = case
    path = tmp_path_factory.getbasetemp() / "features.csv"
    csv_writer.write_features(graph, executor.Run(graph, [injected], 120, seed), path)
    cells = np.array(list(csv.reader(path.read_text().splitlines())))
    written = cells.reshape(len(cells), -1, 10)[:, :, 1:].astype(int)

    recorded = recording.record_features(graph, [injected], 120, seed)
    assert (recorded.get_features() == written).all()
    assert (recorded.times == written[:, :, 3].max(axis=1)).all()
    assert (np.diff(written[:, :, 6:], axis=0) >= 0).all()
    assert (recorded.get_features(np.arange(1, len(written), 7)) == written[1::7]).all()


def test_write_features_quotes_node_names(tmp_path):
    graph = parse_graph(PAIR.replace("source", "'100% \"é\", %d'"))
    csv_writer.write_features(graph, executor.Run(graph, [], 1), tmp_path / "out.csv")
    expected = '"100% ""é"", %d",0,1,10,0,2,0,1,0,1,sink,1,0,0,0,0,0,0,0,0\r\n'
    assert (tmp_path / "out.csv").read_bytes() == expected.encode()


def test_trace_propagation_records_failure_and_recovery():
    propagation = fault_propagation.trace_propagation(
        executor.Run(parse_graph(), [make_fault("source", "affect_loop: {drop: 2}")], 60)
    )
    assert propagation.nodes == {"source": [20, 40], "sink": [24, 41]}
    assert propagation.edges == {("source", "sink"): [24, 41]}
    assert propagation.causes == {"source": "drops its loop", "sink": "no input on raw"}


def test_vehicle_is_healthy_without_faults_and_propagates_each_kind():
    vehicle = loader.load_graph([loader.VEHICLE_DIRECTORY])
    assert len(vehicle.nodes) == 45
    assert not fault_propagation.trace_propagation(executor.Run(vehicle, [], 1000)).causes
    faults = loader.load_faults(
        loader.list_yaml_files(loader.VEHICLE_DIRECTORY / "faults"), vehicle, 400
    )
    assert {kind for injected in faults for kind in injected.kinds} == set(generator.FAULT_KINDS)
    for injected in faults:
        causes = fault_propagation.trace_propagation(
            executor.Run(vehicle, loader.shift_faults([injected], 50), 250)
        ).causes
        assert next(iter(causes)) == injected.inject_to
        assert len(causes) > 3
