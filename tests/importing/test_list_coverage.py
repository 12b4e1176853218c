"""Filtered exports give no finding from absence alone, and complete exports still do."""

import copy
import itertools

import pytest

from cclh.api.causes import CauseReason
from cclh.diagnosis.checks.registry import run_checks
from tests.support.export_samples import build_list, import_contents
from tests.support.object_builders import (
    build_object,
    build_pod,
    build_workload,
    check_objects,
    format_past_time,
)
from tests.support.routing_builders import build_service

ENVIRONMENT = [{"name": "API_URL", "value": "http://api:80"}]
WORKLOADS = [
    {"apiVersion": "apps/v1"} | build_workload(name, kind="StatefulSet", container=container)
    for name, container in (("web", {"env": ENVIRONMENT}), ("api", None))
]
SERVICES = [build_service("web"), build_service("public", selector={"app": "web"})]
SERVERS = [*WORKLOADS, *map(build_pod, WORKLOADS)]
OBJECTS = [*SERVERS, *SERVICES]  # Service api is absent
ROOT_CERTIFICATE = build_object("ConfigMap", "kube-root-ca.crt")
API_ENDPOINTS = build_object(
    "EndpointSlice", "api-x2x4z", owner=build_service("api"), apiVersion="discovery.k8s.io/v1"
)
HELM_LABEL = "app.kubernetes.io/instance"


def add_label(items, key, values=("x",)):
    items = copy.deepcopy(items)
    for item, value in zip(items, itertools.cycle(values)):
        item["metadata"].setdefault("labels", {})[key] = value
    return items


def import_causes(directory, contents):
    """Return the causes of the findings, and whether the summary names the list of Services."""
    snapshot, summary = import_contents(directory, contents)
    causes = [finding.cause.reason for finding in run_checks(snapshot)]
    return causes, any("Service in shop" in note for note in summary.notes)


@pytest.mark.parametrize(
    "lists",
    [
        pytest.param([add_label(OBJECTS, "tier")], id="label"),
        pytest.param([add_label(OBJECTS, "tier", ("x", "y"))], id="set of values"),
        pytest.param([add_label(OBJECTS, HELM_LABEL)], id="release"),
        pytest.param([[*OBJECTS, build_object("ConfigMap", "settings")]], id="no root certificate"),
        pytest.param([[*OBJECTS, ROOT_CERTIFICATE, API_ENDPOINTS]], id="endpoints"),
        pytest.param([SERVERS, SERVICES], id="names"),
    ],
)
def test_filtered_list_gives_note_and_no_finding(tmp_path, lists):
    contents = {f"dump{index}": build_list(*items) for index, items in enumerate(lists)}
    assert import_causes(tmp_path, contents) == ([], True)


@pytest.mark.parametrize(
    "documents",
    [
        pytest.param([build_list(*OBJECTS)], id="get all"),
        pytest.param([build_list(*add_label([*OBJECTS, ROOT_CERTIFICATE], HELM_LABEL))], id="helm"),
        pytest.param([build_list(*OBJECTS), build_list(*add_label(OBJECTS, "tier"))], id="overlap"),
        pytest.param(
            [build_list(*SERVERS), {"kind": "ServiceList", "items": add_label(SERVICES, "tier")}],
            id="cluster-info dump",
        ),
    ],
)
def test_complete_list_shows_missing_service(tmp_path, documents):
    contents = {f"dump{index}": document for index, document in enumerate(documents)}
    assert import_causes(tmp_path, contents) == ([CauseReason.WRONG_ADDRESS], False)


def test_filtered_objects_file_gives_no_finding():
    assert [item.cause.reason for item in check_objects(*OBJECTS)] == [CauseReason.WRONG_ADDRESS]
    assert check_objects(*add_label(OBJECTS, "tier", ("x", "y"))) == []


def test_log_confirms_service_that_filtered_list_lacks(tmp_path):
    error = "ERROR dial tcp: lookup api on 10.96.0.10:53: no such host"
    contents = {
        "dump": build_list(*add_label(OBJECTS, "tier")),
        "web-0.log": "".join(f"{format_past_time(age)} {error}\n" for age in range(60, 0, -3)),
    }
    assert import_causes(tmp_path, contents) == ([CauseReason.WRONG_ADDRESS], True)
