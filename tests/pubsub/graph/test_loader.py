"""Tests of loading and validating graph and fault files."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclh.errors import InputError
from cclh.pubsub.graph import generator, loader, yaml_documents

GRAPH = """\
nodes:
  - name: camera
    loop:
      period: 10
      callback:
        publish:
          - {topic: image, value_range: [0, 9]}
  - name: detector
    subscribe:
      - topic: image
        valid_range: [0, 9]
        watchdog: 15
        nominal_callback:
          publish:
            - {topic: boxes, value_range: [1, 5]}
"""
ECHO = """\
    subscribe:
      - topic: boxes
        valid_range: [1, 5]
        nominal_callback: {publish: [{topic: image, value_range: [0, 9]}]}
    loop:
"""
CRASH = "inject_to: camera\ninject_at: 20\ncrash: true\n"


def get_error_message(load, *arguments):
    with pytest.raises(InputError) as raised:
        load(*arguments)
    return str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("period: 10", "period: 0", "line 4: nodes[camera].loop.period: must be greater than 0"),
        ("watchdog: 15", "watchdog: 0", "line 12: nodes[detector].subscribe[image].watchdog: must"),
        (
            "period",
            "peroid",
            "line 4: nodes[camera].loop.peroid: unknown key; did you mean period?",
        ),
        ("watchdog", "period", "unknown key; the keys here are topic, valid_range, watchdog, nom"),
        ("nodes:\n", "", "belongs under `nodes:`"),
        ("period: 10", "period: 1.5", "expected an integer, not '1.5'"),
        ("period: 10", "period: !!int ten", "expected an integer, not 'ten'"),
        ("period: 10", "period: 010", "octal"),
        ("period: 10", "period:", "line 4: nodes[camera].loop.period: missing"),
        ("period: 10", "period: 10\n      period: 5", "line 5: period is set twice"),
        ("      period", "\tperiod", "not tabs"),
        ("[1, 5]", "[5, 1]", "line 15: nodes[detector].subscribe[image].nominal_callback.publish"),
        ("[1, 5]", "[1]", "value_range: a range is two numbers"),
        ("[1, 5]}", "[1, 5], delay_range: [-1, 0]}", "greater than or equal to 0"),
        ("name: detector", "name: camera", "line 8: nodes[camera].name: duplicate node name"),
        ("name: detector", 'name: "\\e[2J"', "non-printable character"),
        ("topic: boxes", "topic: image", "camera publishes image already"),
        (
            "    subscribe:\n",
            "    subscribe:\n      - {topic: image, valid_range: [0, 1]}\n",
            "twice",
        ),
        ("nodes:\n", "nodes:\n  - name: idle\n", "line 2: nodes[idle]: a node needs a loop"),
        ("    loop:\n", ECHO, "is a cycle with zero delay"),
        (GRAPH, "# nothing\n", "empty"),
        (GRAPH, "nodes: []", "no nodes"),
        (GRAPH, "a,b\n1,2", "line 1: expected keys with values"),
        (GRAPH, CRASH, "this is a fault"),
        (GRAPH, "nodes: " + "[" * 100 + "]" * 100, "nested deeper than 16 levels"),
        (GRAPH, "nodes: &self [*self]", "aliases"),
        (
            GRAPH,
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases",
        ),
    ],
    ids=lambda text: text[:24],
)
def test_load_graph_error_names_file_location_and_reason(write_file, old, new, expected):
    path = write_file(GRAPH.replace(old, new))
    message = get_error_message(loader.load_graph, [path])
    assert message.startswith(f"{path}: ")
    assert expected in message


@pytest.mark.parametrize(
    "change",
    [
        ("image, value_range: [0, 9]}]", "image, value_range: [0, 9], delay_range: [0, 1]}]"),
        ("valid_range: [1, 5]", "valid_range: [6, 9]"),
    ],
)
def test_load_graph_accepts_delayed_or_unreachable_cycle(write_file, change):
    graph = loader.load_graph([write_file(GRAPH.replace("    loop:\n", ECHO.replace(*change)))])
    assert graph.edges == [(0, 1), (1, 0)]


@pytest.mark.parametrize(
    "content",
    [
        GRAPH.replace("\n", "\r\n").encode("utf-8-sig"),
        GRAPH.encode("utf-16"),
        f"---\n{GRAPH}---\n",
        GRAPH.replace("10", '"10"').replace("15", "15.0"),
        GRAPH.replace("    loop:", "    subscribe:\n    loop:"),
        GRAPH.replace("[0, 9]}", "&all [0, 9]}").replace(
            "valid_range: [0, 9]", "<<: {valid_range: *all, watchdog: 1}"
        ),
        GRAPH.replace("  - name: detector", "---\nnodes:\n  - name: detector"),
    ],
    ids=["windows", "utf-16", "markers", "numbers", "null", "anchors", "documents"],
)
def test_load_graph_accepts_equivalent_yaml_forms(write_file, content):
    assert (
        loader.load_graph([write_file(content)]).nodes
        == loader.load_graph([write_file(GRAPH)]).nodes
    )


def test_load_graph_keeps_names_as_strings(write_file):
    graph = loader.load_graph([write_file(GRAPH.replace("camera", "007").replace("image", "on"))])
    assert (graph.nodes[0].name, graph.nodes[0].published_topics) == ("007", ["on"])


def test_load_graph_reports_conflict_in_later_file(write_file):
    first, second = write_file(GRAPH, "parts/a.yaml"), write_file(f"\n{GRAPH}", "parts/b.yml")
    write_file(b"\0", "parts/._a.yaml")
    assert get_error_message(loader.load_graph, [first.parent]).startswith(f"{second}: line 3: ")


def test_load_graph_rejects_oversized_file(write_file):
    assert "16,384 KiB" in get_error_message(
        loader.load_graph, [write_file(b"#" * (yaml_documents.MAX_BYTES + 1))]
    )


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "camera",
            "camrea",
            "line 1: inject_to: the graph has no node camrea; did you mean camera?",
        ),
        ("20", "50", "line 2: inject_at: the fault comes at 50, not after 0 and before --stop 50"),
        ("20", "0", "comes at 0"),
        ("true", "false", "set one of"),
        ("crash: true", "affect_loop: {drop: 1, delay: 1}", "either drop or delay"),
        ("crash: true", "affect_loop: {drop: 1, count: 2}", "count requires delay"),
        ("crash: true", "affect_publish: {topic: boxes, drop: 1}", "camera does not publish boxes"),
        ("crash: true", "affect_receive: {topic: image, drop: 1}", "does not subscribe to image"),
        ("camera", "detector\naffect_loop: {drop: 1}", "line 2: affect_loop: detector has no loop"),
        ("crash: true", "affect_publish: {topic: image, delay: 1}", "are drop, count, topic, val"),
        (CRASH, GRAPH, "this is a graph"),
        (CRASH, "- {inject_to: camera, inject_at: 20, crash: true}", "a line of --- between them"),
    ],
    ids=lambda text: text[:24],
)
def test_load_faults_rejects_invalid_fault(write_file, old, new, expected):
    graph, path = (
        loader.load_graph([write_file(GRAPH)]),
        write_file(CRASH.replace(old, new), "fault.yaml"),
    )
    assert expected in get_error_message(loader.load_faults, [path], graph, 50)


def test_load_faults_preserves_intervals_when_shifting(write_file):
    path = write_file(f"{CRASH}---\n{CRASH.replace('20', '5')}", "faults.yaml")
    faults = loader.load_faults([path], loader.load_graph([write_file(GRAPH)]), 200, inject_at=100)
    assert [fault.inject_at for fault in faults] == [115, 100]


@given(st.integers(2, 20), st.integers(0, 2**32))
def test_dump_yaml_round_trips(tmp_path_factory, node_count, seed):
    graph, path = (
        generator.generate_graph(node_count, seed),
        tmp_path_factory.getbasetemp() / "written.yaml",
    )
    path.write_text(loader.dump_yaml(graph))
    assert loader.load_graph([path]).nodes == graph.nodes
    faults = generator.generate_faults(graph, 7, seed)
    path.write_text("---\n".join(map(loader.dump_yaml, faults)))
    assert loader.load_faults([path], graph, 1000) == faults


@given(
    st.integers(0, len(GRAPH)), st.integers(0, 12), st.text("[]{}:-,&*!?<#'\"\n\t a0", max_size=6)
)
def test_corrupted_graph_loads_or_raises_input_error(tmp_path_factory, start, length, content):
    path = tmp_path_factory.getbasetemp() / "damaged.yaml"
    path.write_text(GRAPH[:start] + content + GRAPH[start + length :])
    with contextlib.suppress(InputError):
        assert loader.load_graph([path]).nodes
