"""Faults whose status or last log line shows only an effect of their cause."""

import pytest

from cclh.api.causes import CauseReason
from cclh.diagnosis.checks.routing.listening_ports import parse_listen_ports
from cclh.diagnosis.checks.routing.service_findings import CONFLICT_CONFIDENCE
from tests.support.finding_assertions import get_only_fault, list_faults
from tests.support.object_builders import (
    build_condition,
    build_crashing_pod,
    build_event,
    build_log_rows,
    build_node,
    build_object,
    build_pod,
    build_workload,
    format_past_time,
)
from tests.support.revision_builders import build_revision
from tests.support.routing_builders import build_app, build_service

PORTS = {"ports": [{"containerPort": 8080}]}
PROBE = {"tcpSocket": {"port": 8080}}
CALLS = [{"caller": "web", "callee": "cart"}]


def build_initializing_objects(age):
    workload = build_workload("api", initContainers=[{"name": "wait"}])
    state = {"running": {"startedAt": format_past_time(age)}}
    status = {"phase": "Pending", "initContainerStatuses": [{"name": "wait", "state": state}]}
    waiting = {"waiting": {"reason": "PodInitializing"}}
    return workload, build_pod(workload, age=age, ready=False, status=status, state=waiting)


def test_init_container_that_never_finishes_is_reported_with_its_last_line():
    workload, pod = build_initializing_objects(300)
    cause = get_only_fault(workload, pod, logs=build_log_rows(pod, "waiting for db")).cause
    assert (cause.reason, cause.message) == (CauseReason.INIT_CONTAINER_FAILED, "waiting for db")
    assert cause.command == "kubectl -n shop logs api-0 -c wait"


def test_init_container_may_run_briefly_and_longer_while_a_replica_serves():
    assert not list_faults(*build_initializing_objects(60))
    workload, pod = build_initializing_objects(300)
    assert not list_faults(workload, pod, build_pod(workload, 1))


def test_bind_error_is_found_before_a_generic_last_line():
    workload = build_workload("api")
    pod = build_crashing_pod(workload)
    lines = "[ERROR] Connection in use: ('', 8000)", "[ERROR] Retrying in 1 second."
    logs = build_log_rows(pod, *lines, age=21.9) + build_log_rows(pod, "[ERROR] Giving up")
    cause = get_only_fault(workload, pod, logs=logs).cause
    assert (cause.reason, cause.message) == (CauseReason.PORT_CONFLICT, lines[0])


@pytest.mark.parametrize(
    ("sidecar_port", "reason"),
    [(8080, CauseReason.PORT_CONFLICT), (9090, CauseReason.LIVENESS_PROBE_FAILED)],
)
def test_probe_kill_is_a_port_conflict_if_a_sidecar_binds_the_probed_port(sidecar_port, reason):
    workload = build_workload("api", container=PORTS | {"livenessProbe": PROBE})
    sidecar = {"name": "helper", "command": ["sh", "-c", f"nc -lk -p {sidecar_port}"]}
    workload["spec"]["template"]["spec"]["containers"].append(sidecar)
    pod = build_crashing_pod(workload, exit_code=137, duration=30)
    kill = build_event(pod, "Killing", "Container app failed liveness probe, will be restarted")
    assert get_only_fault(workload, pod, kill).cause.reason is reason


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python -m http.server 8080", {8080}),
        ("socat TCP-LISTEN:80,fork TCP:db:5432", {80}),
        ("proxy --listen-address=0.0.0.0:9090 --upstream=localhost:8080", {9090}),
        ("nc -z localhost 8080", set()),
    ],
)
def test_listen_ports_are_parsed_from_a_command(command, expected):
    assert parse_listen_ports({"args": command.split()}) == expected


@pytest.mark.parametrize(
    ("limits", "reason"),
    [({"memory": "64Mi"}, CauseReason.OOM_KILLED), ({}, CauseReason.CONTAINER_CRASHED)],
)
def test_exhausted_heap_is_attributed_to_the_memory_limit(limits, reason):
    workload = build_workload("api", container={"resources": {"limits": limits}})
    pod = build_crashing_pod(workload)
    logs = build_log_rows(pod, "java.lang.OutOfMemoryError: Java heap space")
    assert get_only_fault(workload, pod, logs=logs).cause.reason is reason


def test_sigkill_in_the_first_back_off_is_attributed_to_the_memory_limit():
    workload = build_workload("api", container={"resources": {"limits": {"memory": "16Mi"}}})
    pod = build_crashing_pod(workload, exit_code=137)
    pod["status"]["containerStatuses"][0]["restartCount"] = 1
    assert get_only_fault(workload, pod).cause.reason is CauseReason.OOM_KILLED


@pytest.mark.parametrize(
    ("pod_age", "log_age", "fault_count"), [(100, 5, 0), (100, 95, 1), (300, 5, 1)]
)
def test_container_that_logs_its_start_gets_more_time_to_listen(pod_age, log_age, fault_count):
    workload = build_workload("api", container=PORTS | {"readinessProbe": PROBE})
    pod = build_pod(workload, age=pod_age, ready=False)
    event = build_event(pod, "Unhealthy", "Readiness probe failed: connect: connection refused")
    logs = build_log_rows(pod, "INFO loading the index", age=log_age)
    assert len(list_faults(workload, pod, event, logs=logs)) == fault_count


def test_node_without_a_network_is_the_culprit_for_its_pods():
    conditions = [build_condition("Ready", "True"), build_condition("NetworkUnavailable", "True")]
    finding = get_only_fault(build_node("node1", conditions=conditions), *build_app("api"))
    assert (finding.entity, finding.affected_entities) == ("node1", ("api",))
    assert finding.explanation == "its network plugin is down"


@pytest.mark.parametrize("address", ["localhost:80", "10.9.9.9:80", "cart.other.svc:80"])
def test_new_address_that_bypasses_a_declared_callee_is_a_conflict(address):
    objects = *build_app("web", env={"CART_ADDR": address}, age=60), *build_app("cart", 8080)
    finding = get_only_fault(*objects, build_service("cart"), calls=CALLS)
    assert (finding.entity, finding.cause.reason) == ("web", CauseReason.WRONG_ADDRESS)
    assert finding.confidence == CONFLICT_CONFIDENCE


def test_service_is_the_cause_if_its_client_uses_the_container_port():
    objects = *build_app("web", env={"CART_ADDR": "cart:8080"}, age=60), *build_app("cart", 8080)
    findings = list_faults(*objects, build_service("cart", 9999, 9999), calls=CALLS)
    assert {finding.entity for finding in findings} == {"cart"}


def test_new_policy_that_denies_a_call_needs_no_error_if_there_is_no_telemetry():
    spec = {"podSelector": {"matchLabels": {"app": "cart"}}, "policyTypes": ["Ingress"]}
    policy = build_object("NetworkPolicy", "deny", age=60, spec=spec)
    finding = get_only_fault(*build_app("web"), *build_app("cart", 8080), policy, calls=CALLS)
    assert (finding.entity, finding.confidence) == ("cart", CONFLICT_CONFIDENCE)


@pytest.mark.parametrize("address", ["nowhere", "shop-mail:80"])
def test_key_names_the_intended_service_without_its_prefix(address):
    servers = [
        item
        for name in ("shop-cart", "shop-mail")
        for item in (*build_app(name, 8080), build_service(name))
    ]
    calls = [{"caller": "web", "callee": name} for name in ("shop-cart", "shop-mail")]
    client = build_app("web", env={"CART_HOST": address}, age=60)
    finding = get_only_fault(*client, *servers, calls=calls)
    assert finding.entity == "web"
    assert finding.cause.next_step.endswith("Service shop-cart has port 80.")


def test_command_for_a_failing_webhook_lists_the_webhook_configurations():
    workload = build_workload("api", kind="StatefulSet")
    event = build_event(workload, "FailedCreate", 'failed calling webhook "a.test"', first_age=200)
    assert get_only_fault(workload, event).cause.command == (
        "kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations"
    )


def test_new_server_without_a_service_under_an_exhausted_quota_needs_no_known_client():
    usage = {"services": "1"}
    quota = build_object("ResourceQuota", "limits", status={"hard": usage, "used": usage})
    objects = *build_app("web", 8080, age=60), *build_app("api", 8080), build_service("api")
    finding = get_only_fault(*objects, quota)
    assert (finding.entity, finding.confidence) == ("web", CONFLICT_CONFIDENCE)


@pytest.mark.parametrize(
    ("port", "reason"), [(8080, CauseReason.PORT_CONFLICT), (9090, CauseReason.CONTAINER_CRASHED)]
)
def test_startup_probe_of_native_sidecar_shows_its_port(port, reason):
    probe = {"tcpSocket": {"port": port}}
    sidecar = {"name": "status", "restartPolicy": "Always", "startupProbe": probe}
    workload = build_workload("api", container=PORTS, initContainers=[sidecar])
    pod, status = build_crashing_pod(workload), {"name": "status", "started": True, "ready": True}
    pod["status"]["initContainerStatuses"] = [status | {"state": {"running": {}}}]
    assert get_only_fault(workload, pod).cause.reason == reason


@pytest.mark.parametrize(
    ("url", "age", "has_logs", "expected"),
    [
        ("http://cart", 100, False, [CauseReason.DNS_FAILURE]),
        ("http://cart", 100, True, []),
        ("http://cart", 3000, False, []),
        ("http://example.com", 100, False, []),
    ],
)
def test_new_node_resolver_fails_client_of_service_unless_logs_tell(url, age, has_logs, expected):
    workload, pod = build_app("web", env={"CART_URL": url}, dnsPolicy="Default")
    old, new = build_revision(workload, 1, 3600), build_revision(workload, 2, age)
    old["spec"]["template"]["spec"]["dnsPolicy"] = "ClusterFirst"
    rows = {"logs": build_log_rows(pod, "served /")} if has_logs else {}
    objects = workload, pod, old, new, *build_app("cart", 8080), build_service("cart")
    assert [fault.cause.reason for fault in list_faults(*objects, **rows)] == expected


@pytest.mark.parametrize(("config_age", "is_blamed"), [(3600, False), (110, True)])
def test_address_that_precedes_new_image_does_not_explain_its_crash(config_age, is_blamed):
    config_map = build_object("ConfigMap", "c", age=config_age, data={"URL": "http://cart:25"})
    workload = build_workload("web", container={"envFrom": [{"configMapRef": {"name": "c"}}]})
    revisions = build_revision(workload, 1, 3600, image="old"), build_revision(workload, 2, 100)
    objects = workload, build_crashing_pod(workload, age=100), config_map, *revisions
    faults = list_faults(*objects, *build_app("cart", 8080), build_service("cart"))
    assert any(fault.cause.reason == CauseReason.WRONG_ADDRESS for fault in faults) == is_blamed
