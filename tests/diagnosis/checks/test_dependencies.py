import random

import pytest

from cclh.api.findings import Impact
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.dependencies import check_dependencies
from cclh.diagnosis.checks.dns import check_dns
from tests.support.object_builders import (
    build_crashing_pod,
    build_log_rows,
    build_object,
    build_object_snapshot,
    build_pod,
    build_termination,
    build_workload,
)

READ_ONLY = "ERROR: cannot execute INSERT in a read-only transaction"
BAD_PASSWORD = 'FATAL:  password authentication failed for user "app"'
NO_DNS = "ERROR dial tcp: lookup db on 10.0.0.9:53: read udp 10.1.0.4:4->10.0.0.9:53: i/o timeout"
RECENT = range(2, 120, 3)


def build_server(name, port, **pod_options):
    workload = build_workload(name, container={"ports": [{"containerPort": port}]})
    spec = {"selector": {"app": name}, "ports": [{"port": port}]}
    return workload, build_pod(workload, **pod_options), build_object("Service", name, spec=spec)


def repeat_line(pod, line, ages=RECENT):
    return [row for age in ages for row in build_log_rows(pod, line, age=age)]


def list_findings(*objects, logs):
    context = CheckContext(build_object_snapshot(*objects, logs=logs))
    return [*check_dependencies(context), *check_dns(context)]


def list_culprits(*objects, logs):
    return [(item.entity, item.cause.reason) for item in list_findings(*objects, logs=logs)]


DB, CACHE = build_server("db", 5432), build_server("cache", 6379)
API = build_workload("api")
POD = build_pod(API)


def test_an_error_without_a_host_leads_to_the_server_of_its_technology():
    (finding,) = list_findings(API, POD, *DB, *CACHE, logs=repeat_line(POD, READ_ONLY))
    assert (finding.entity, finding.cause.reason) == ("db", "DependencyReadOnly")
    assert (finding.impact, finding.affected_entities) == (Impact.DEGRADED, ("api",))
    assert finding.cause.message == READ_ONLY
    assert finding.explanation == "db rejects writes from api"


@pytest.mark.parametrize(
    ("host", "kind"), [("reports", "workload"), ("db.rds.example.com", "external")]
)
def test_the_clients_configuration_selects_the_server(host, kind):
    api = build_workload("api", container={"env": [{"name": "URL", "value": f"postgres://{host}"}]})
    objects = api, (pod := build_pod(api)), *DB, *build_server("reports", 5432)
    (finding,) = list_findings(*objects, logs=repeat_line(pod, READ_ONLY))
    assert (finding.entity, finding.kind) == (host, kind)


def test_the_address_in_the_line_names_an_external_dependency():
    line = 'Get "https://pay.example.com/v1": x509: certificate has expired or is not yet valid'
    culprits = list_culprits(API, POD, *DB, logs=repeat_line(POD, line))
    assert culprits == [("pay.example.com", "CertificateInvalid")]


@pytest.mark.parametrize(
    "pod",
    [
        build_crashing_pod(API),
        build_pod(API, age=5, restartCount=3, lastState=build_termination()),
    ],
    ids=["in back-off", "between two crashes"],
)
def test_a_crash_gives_the_deeper_reason_with_its_impact(pod):
    logs = build_log_rows(pod, "FATAL: sorry, too many clients already")
    (finding,) = list_findings(API, pod, *DB, logs=logs)
    assert (finding.entity, finding.cause.reason) == ("db", "ConnectionLimitReached")
    assert (finding.impact, finding.unavailable_fraction) == (Impact.OUT_OF_SERVICE, 1)


@pytest.mark.parametrize(
    ("pod", "culprit"),
    [(POD, "db"), (build_pod(API, age=122), "api"), (build_crashing_pod(API), "api")],
    ids=["worked before", "new pod", "crashes"],
)
def test_a_rejected_password_is_the_fault_of_the_side_that_changed(pod, culprit):
    logs = repeat_line(pod, BAD_PASSWORD) + repeat_line(DB[1], BAD_PASSWORD)
    assert list_culprits(API, pod, *DB, logs=logs) == [(culprit, "AuthenticationFailed")]


@pytest.mark.parametrize(
    ("pod", "line", "ages"),
    [
        pytest.param(POD, READ_ONLY, range(300, 400, 3), id="cleared"),
        pytest.param(POD, READ_ONLY, [4, 9], id="rare"),
        pytest.param(POD, READ_ONLY, range(10, 900, 120), id="constant"),
        pytest.param(build_pod(API, age=50), READ_ONLY, range(25, 50), id="start-up"),
        pytest.param(POD, "401 Client Error: for url: http://db/", range(1, 900, 5), id="end user"),
        pytest.param(POD, '"GET /a HTTP/1.1" 429 1', RECENT, id="served"),
        pytest.param(POD, "code = PermissionDenied span.kind=server", RECENT, id="served by gRPC"),
        pytest.param(POD, 'Post "http://otel:4318/": context deadline exceeded', RECENT, id="otel"),
        pytest.param(DB[1], BAD_PASSWORD, RECENT, id="no client fails"),
    ],
)
def test_noise_gives_no_finding(pod, line, ages):
    client = POD if pod is DB[1] else pod
    logs = repeat_line(pod, line, ages) + repeat_line(client, "INFO served", range(1, 900, 3))
    assert not list_findings(API, client, *DB, logs=logs)


def test_errors_at_a_constant_random_rate_give_no_finding():
    generator, routine = random.Random(0), repeat_line(POD, "INFO served", range(1, 900, 2))
    for _ in range(15):
        ages = [generator.uniform(0, 900) for _ in range(generator.randint(3, 20))]
        assert not list_findings(API, POD, *DB, logs=routine + repeat_line(POD, READ_ONLY, ages))


def test_silence_clears_an_error_only_if_the_client_does_not_log_its_requests():
    errors = repeat_line(POD, READ_ONLY, range(300, 330))
    assert not list_findings(API, POD, *DB, logs=errors)
    assert list_findings(API, POD, *DB, logs=errors + repeat_line(POD, "INFO served", [310]))


def test_a_timeout_leads_to_the_last_of_a_chain_unless_that_is_down():
    line = 'Get "http://{}/a": context deadline exceeded'
    cart = build_server("cart", 80)
    logs = repeat_line(POD, line.format("cart")) + repeat_line(cart[1], line.format("stock"))
    (finding,) = list_findings(API, POD, *cart, *build_server("stock", 80), logs=logs)
    assert (finding.entity, finding.confidence) == ("stock", 0.5)
    assert not list_findings(API, POD, *cart, *build_server("stock", 80, ready=False), logs=logs)


def test_an_alarm_that_is_logged_once_lasts_until_it_is_cleared():
    broker = build_server("broker", 5672)
    logs = repeat_line(broker[1], "memory resource limit alarm set on node rabbit@a.", [200])
    assert list_culprits(*broker, logs=logs) == [("broker", "DependencyOutOfMemory")]
    timeouts = repeat_line(POD, "ConnectionBlockedTimeout: Blocked connection timeout expired.")
    (finding,) = list_findings(API, POD, *broker, logs=logs + timeouts)
    assert (finding.cause.reason, finding.affected_entities) == ("DependencyOutOfMemory", ("api",))
    logs += repeat_line(broker[1], "memory resource limit alarm cleared on node rabbit@a", [90])
    assert not list_findings(*broker, logs=logs)


def test_a_large_log_is_sampled_without_losing_a_low_volume_client():
    logs = repeat_line(CACHE[1], "ready", [5]) * 120_000 + repeat_line(POD, READ_ONLY)
    assert list_culprits(API, POD, *DB, *CACHE, logs=logs) == [("db", "DependencyReadOnly")]


@pytest.mark.parametrize(
    "settings",
    [
        {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["10.9.9.9"]}},
        {"dnsPolicy": "Default"},
        {"hostNetwork": True},
    ],
)
def test_a_pods_own_dns_settings_are_the_cause_only_if_lookups_fail(settings):
    api = build_workload("api", **settings)
    pod = build_pod(api)
    logs = repeat_line(pod, "Error: getaddrinfo ENOTFOUND db")
    (finding,) = list_findings(api, pod, *DB, logs=logs)
    assert (finding.entity, finding.cause.reason) == ("api", "DNSFailure")
    assert "dnsPolicy" in finding.explanation
    assert not list_findings(api, pod, *DB, logs=[])


def test_the_dns_server_is_the_culprit_if_many_workloads_get_no_response():
    clients = [build_server(name, 80) for name in ("a", "b", "c")]
    logs = [repeat_line(pod, NO_DNS) for _, pod, _ in clients]
    objects = [*DB, *(item for client in clients for item in client)]
    assert list_culprits(*objects, logs=logs[0]) == [("a", "DNSFailure")]
    (finding,) = list_findings(*objects, logs=[row for rows in logs for row in rows])
    assert (finding.entity, finding.affected_entities) == ("kube-system/kube-dns", ("a", "b", "c"))


def test_a_name_that_no_service_has_is_not_a_dns_failure():
    assert not list_findings(API, POD, *CACHE, logs=repeat_line(POD, NO_DNS))
