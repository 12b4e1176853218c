import random

import pytest

from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.registry import CHECKS
from tests.support.object_builders import (
    build_crashing_pod,
    build_log_rows,
    build_object,
    build_object_snapshot,
    check_objects,
)
from tests.support.routing_builders import build_app, build_error_rows, build_service

API = build_app("api", 8080)
WEB = build_app("web", env={"API_URL": "http://api:80"})
TIMEOUT = "dial tcp api:80: i/o timeout"
OUTAGE = "OUT_OF_SERVICE"


def summarize_findings(*objects, **rows):
    findings = check_objects(*objects, **rows)
    return [(item.entity, item.cause.reason, item.impact.name) for item in findings]


def build_policy(app, age=60, **spec):
    spec = {"podSelector": {"matchLabels": {"app": app}}} | spec
    return build_object("NetworkPolicy", "policy", age=age, spec=spec)


def test_consistent_objects_have_no_finding():
    assert check_objects(*API, *WEB, build_service("api")) == []


@pytest.mark.parametrize(
    ("service", "reason", "quote"),
    [
        (build_service("api", selector={"app": "apis"}), "ServiceSelectorMismatch", "app=apis"),
        (build_service("api", target=8081), "ServicePortMismatch", "8081"),
        (build_service("api", target="web"), "ServicePortMismatch", "named http"),
        (build_service("api", protocol="UDP"), "ServiceProtocolMismatch", "UDP"),
        (build_service("other"), "WrongAddress", "Service api does not exist"),
    ],
)
def test_a_broken_service_is_a_fault_of_its_workload(service, reason, quote):
    (finding,) = check_objects(*API, *WEB, service)
    assert (finding.entity, finding.cause.reason, finding.impact.name) == ("api", reason, OUTAGE)
    assert finding.affected_entities == ("web",)
    assert quote in finding.cause.message


def test_a_broken_service_without_clients_has_no_impact():
    unused = build_service("api-old", target=9000, selector={"app": "api"})
    findings = summarize_findings(*API, *WEB, build_service("api"), unused)
    assert findings == [("api", "ServicePortMismatch", "NONE")]


def test_a_port_in_the_arguments_needs_no_container_port():
    api = build_app("api", 8080, container={"args": ["--bind", ":9000"]})
    assert check_objects(*api, *WEB, build_service("api", target=9000)) == []


def test_nothing_is_missing_if_services_were_not_listed():
    assert check_objects(*API, *WEB) == []


def test_a_missing_service_is_explained_by_an_exhausted_quota():
    usage = {"services": "1"}
    quota = build_object("ResourceQuota", "limits", status={"hard": usage, "used": usage})
    findings = summarize_findings(*API, *WEB, build_service("web"), quota)
    assert findings == [("api", "QuotaExceeded", OUTAGE)]


def test_a_service_that_dropped_its_clients_port_is_the_cause():
    web = build_app("web", env={"API_URL": "http://api:8080"})
    findings = summarize_findings(*API, *web, build_service("api", 8081))
    assert findings == [("api", "ServicePortMismatch", OUTAGE)]


@pytest.mark.parametrize(
    ("env", "age", "impact"),
    [
        ({"API_ADDR": "api:81"}, 60, "DEGRADED"),
        ({"API_ADDR": "typo:80"}, 60, "DEGRADED"),
        ({"BACKEND_ADDR": "api-v2:80"}, 60, "DEGRADED"),
        ({"API_ADDR": "api:81"}, 3600, "NONE"),
        ({"ASSISTANT_ADDR": "assistant:80"}, 60, "NONE"),
    ],
)
def test_an_unserved_address_has_impact_if_it_is_new_and_meant_for_a_service(env, age, impact):
    findings = summarize_findings(*API, build_service("api"), *build_app("web", env=env, age=age))
    assert findings == [("web", "WrongAddress", impact)]


@pytest.mark.parametrize(
    "env",
    [{"API_ADDR": "web:80"}, {"ADDR": "api.staging:80"}, {"ADDR": "x:80"}, {"ADDR": "[::1]:80"}],
)
def test_an_address_that_bypasses_a_declared_callee_is_wrong(env):
    objects = *API, build_service("api"), build_service("web")
    web = build_app("web", 8080, env=env)
    findings = summarize_findings(*objects, *web, calls=[{"caller": "web", "callee": "api"}])
    assert findings == [("web", "WrongAddress", "DEGRADED")]


@pytest.mark.parametrize(
    "line",
    [
        "dial tcp api:81: connect: connection refused",
        "dial tcp: lookup cart on 10.96.0.10:53: no such host",
        "dial tcp 127.0.0.1:5432: connect: connection refused",
    ],
)
def test_errors_show_a_wrong_address_that_is_not_on_record(line):
    workload, pod = build_app("web")
    logs = build_error_rows(pod, line)
    findings = summarize_findings(*API, build_service("api"), workload, pod, logs=logs)
    assert findings == [("web", "WrongAddress", "DEGRADED")]


@pytest.mark.parametrize("is_database_up", [True, False])
def test_a_crash_on_connecting_is_a_wrong_address_only_if_the_database_is_up(is_database_up):
    database = build_app("mysql", 3306)[: 1 + is_database_up]
    workload, _ = build_app("web")
    pod = build_crashing_pod(workload)
    logs = build_log_rows(pod, "CommunicationsException: Communications link failure", age=21)
    service = build_service("mysql", 3306, 3306)
    findings = summarize_findings(*database, service, workload, pod, logs=logs)
    assert (("web", "WrongAddress", OUTAGE) in findings) == is_database_up


@pytest.mark.parametrize(
    ("name", "port", "is_missing"), [("api", 80, False), ("api", 81, True), ("api-v2", 80, True)]
)
@pytest.mark.parametrize("kind", ["Ingress", "HTTPRoute"])
def test_a_route_needs_its_service_and_port(kind, name, port, is_missing):
    backend = {"service": {"name": name, "port": {"number": port}}}
    rule = {
        "Ingress": {"http": {"paths": [{"path": "/", "backend": backend}]}},
        "HTTPRoute": {"backendRefs": [{"name": name, "port": port}]},
    }[kind]
    route = build_object(kind, "site", spec={"rules": [rule]})
    findings = summarize_findings(*API, build_service("api"), route)
    assert findings == [("api", "RouteBackendMissing", OUTAGE)] * is_missing


def test_an_unserved_address_does_not_explain_an_unrelated_crash():
    workload, _ = build_app("web", env={"API_ADDR": "api:81"})
    pod = build_crashing_pod(workload)
    logs = build_log_rows(pod, "ModuleNotFoundError: No module named 'mail'", age=21)
    findings = summarize_findings(*API, build_service("api"), workload, pod, logs=logs)
    assert ("web", "WrongAddress", "NONE") in findings


def build_peers(app):
    return [{"podSelector": {"matchLabels": {"app": app}}}]


DNS_RULE = {"to": [{"namespaceSelector": {}}], "ports": [{"port": 53, "protocol": "UDP"}]}


@pytest.mark.parametrize(
    ("policy", "culprits"),
    [
        (build_policy("api"), ["api"]),
        (build_policy("absent"), []),
        (build_policy("api", ingress=[{"from": build_peers("web")}]), []),
        (build_policy("api", ingress=[{"from": build_peers("other")}]), ["api"]),
        # A policy applies to the container's port, and not to the Service's.
        (build_policy("api", ingress=[{"ports": [{"port": 80}]}]), ["api"]),
        (build_policy("api", ingress=[{"ports": [{"port": "http"}]}]), []),
        (build_policy("api", ingress=[{"ports": [{"port": 8000, "endPort": 9000}]}]), []),
        (build_policy("web", egress=[DNS_RULE]), ["web"]),
        (build_policy("web", egress=[{"to": build_peers("api")}]), ["web"]),
        (build_policy("web", egress=[DNS_RULE, {"to": build_peers("api")}]), []),
    ],
)
def test_policies_are_evaluated_against_known_calls(policy, culprits):
    findings = summarize_findings(*API, *WEB, build_service("api"), policy)
    assert findings == [(name, "NetworkPolicyBlocked", "DEGRADED") for name in culprits]


def test_an_old_policy_has_impact_only_if_its_effect_is_seen():
    objects = *API, *WEB, build_service("api"), build_policy("api", age=3600)
    assert summarize_findings(*objects) == [("api", "NetworkPolicyBlocked", "NONE")]
    findings = summarize_findings(*objects, logs=build_error_rows(WEB[1], TIMEOUT))
    assert findings == [("api", "NetworkPolicyBlocked", OUTAGE)]


def drop_random_fields(value, generator):
    """Return `value` without a tenth of its fields. Kinds and names are kept."""
    if isinstance(value, list):
        return [drop_random_fields(item, generator) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: drop_random_fields(item, generator)
        for key, item in value.items()
        if key in ("kind", "metadata", "name", "type", "spec") or generator.random() > 0.1
    }


def test_objects_may_lack_any_optional_field():
    rule = {"backendRefs": [{"name": "api", "port": 81}], "matches": [{"path": {"value": "/"}}]}
    peers = [{"ipBlock": {"cidr": "10.0.0.0/8"}}, *build_peers("other")]
    objects = [
        *API,
        *WEB,
        build_service("api", target=9000, protocol="UDP"),
        build_service("web", selector={"app": "site"}),
        build_object("HTTPRoute", "site", spec={"rules": [rule]}),
        build_policy("api", ingress=[{"from": peers, "ports": [{"port": 1}]}], egress=[DNS_RULE]),
    ]
    checks = [check for check in CHECKS if ".routing." in check.__module__]
    generator, reasons = random.Random(0), set()
    for _ in range(150):
        context = CheckContext(build_object_snapshot(*drop_random_fields(objects, generator)))
        reasons.update(finding.cause.reason for check in checks for finding in check(context))
    assert {"ServicePortMismatch", "RouteBackendMissing", "NetworkPolicyBlocked"} <= reasons


@pytest.mark.parametrize(
    ("settings", "reason"), [({}, "WrongAddress"), ({"hostNetwork": True}, "DNSFailure")]
)
def test_unresolved_name_is_wrong_address_only_with_cluster_dns(settings, reason):
    client = build_app("web", **settings)
    logs = build_error_rows(client[1], "Error: getaddrinfo ENOTFOUND api.payments.svc")
    assert [item.cause.reason for item in check_objects(*client, logs=logs)] == [reason]
