"""Tests of log collection from the pod log API."""

from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.inventory.name_index import build_inventory
from cclh.collectors.logs import normalization, pod_logs
from cclh.snapshot.inventory import cluster_state, pod_history
from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import PERIOD, format_timestamp, make_pod


def collect_from_kubelets(serve, pods, handle_request, max_lines=1000):
    state = cluster_state.ClusterState([cluster_state.NamespaceState("shop", {"pods": pods})])
    inventory = build_inventory(CollectionRequest("shop"), PERIOD, state, pod_history.PodHistory())
    return pod_logs.collect_pod_logs(
        kubernetes_objects.make_session(serve(handle_request).url),
        state,
        inventory,
        PERIOD,
        max_lines,
    )


def test_pod_log_collector_reads_previous_run_and_warns_on_kubelet_error(serve):
    terminated = {
        "terminated": {
            "exitCode": 1,
            "startedAt": format_timestamp(600),
            "finishedAt": format_timestamp(610),
        }
    }
    running = {"running": {"startedAt": format_timestamp(611)}}
    pods = [
        make_pod("a", container={"restartCount": 1, "lastState": terminated, "state": running}),
        make_pod("b"),
    ]
    logs = {
        ("a", "true"): f"{format_timestamp(609)} last line\n",
        (
            "a",
            "false",
        ): f"{format_timestamp(611)[:-1]}.123456789Z back\n{format_timestamp(901)} too late\n",
        ("b", "false"): (400, "no such container"),
    }
    result = collect_from_kubelets(
        serve, pods, kubernetes_objects.make_kubernetes_handler({}, logs)
    )
    assert result.table.rows() == [
        (kubernetes_objects.make_time(609), "a", "last line", "app"),
        (kubernetes_objects.make_time(611.123456), "a", "back", "app"),
    ]
    assert "1 of 3 requests failed" in result.collection_warnings[0]


def test_pod_log_collector_reports_error_in_200_response(serve):
    # The kubelet sends HTTP 200 before it opens the log file.
    logs = {("a", "false"): "unable to retrieve container logs for containerd://1f"}
    result = collect_from_kubelets(
        serve, [make_pod("a"), make_pod("b")], kubernetes_objects.make_kubernetes_handler({}, logs)
    )
    assert "unable to retrieve" in result.to_source("logs").message


def test_pod_log_collector_warns_only_for_rotated_log(serve):
    logs = {
        "rotated": [f"{format_timestamp(700)} late\n"],
        "low-volume": [f"{format_timestamp(-3599)} up\n", f"{format_timestamp(700)} late\n"],
    }

    def handle_request(call):
        lines = logs[call.path.split("/")[-2]]
        return "".join(line for line in lines if line >= call.params["sinceTime"])

    result = collect_from_kubelets(serve, [make_pod(name) for name in logs], handle_request)
    assert result.table.height == 2
    assert result.collection_warnings == ["the kubelet may have rotated away lines of rotated"]


def test_pod_log_collector_reads_past_megabyte_line(serve):
    lines = [
        f"{format_timestamp(second)} {'x' * (2**20 if second == 0 else 9)}\n"
        for second in range(900)
    ]

    def handle_request(call):
        log_text = "".join(line for line in lines if line >= call.params["sinceTime"])
        return log_text[: int(call.params["limitBytes"])]

    result = collect_from_kubelets(serve, [make_pod("a")], handle_request)
    assert result.table.height > 700 and result.collection_warnings == [
        normalization.SAMPLING_WARNING
    ]


def test_pod_log_collector_samples_long_log_to_its_end(serve):
    lines = [f"{format_timestamp(second)} {second} {'x' * 500}\n" for second in range(900)]

    def handle_request(call):
        log_text = "".join(line for line in lines if line >= call.params["sinceTime"])
        return log_text[: int(call.params["limitBytes"])]

    result = collect_from_kubelets(serve, [make_pod("a")], handle_request, max_lines=150)
    assert (
        result.table["time"].max() > kubernetes_objects.make_time(800)
        and result.collection_warnings
    )
    assert result.table["line"].str.ends_with("x" * 500).all()
