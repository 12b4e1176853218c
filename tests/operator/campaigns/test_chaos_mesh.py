"""Tests of listing and parsing Chaos Mesh objects."""

from datetime import timedelta

import pytest

from cclh.clients.kubernetes.errors import ApiError
from cclh.operator.campaigns import chaos_mesh
from tests.support.api_server import ErrorResponse


def reject_requests(api, plural, status):
    def check_path(method, path):
        if path.endswith(plural):
            raise ErrorResponse(status, "rejected")

    api.before_request = check_path


@pytest.mark.parametrize("status", [403, 404])
def test_list_experiments_skips_forbidden_or_absent_kind(cluster, status):
    cluster.create_external_experiment("external", "blockchaos", ["web-1"], action="delay")
    reject_requests(cluster.api, "jvmchaos", status)
    (experiment,) = chaos_mesh.list_experiments(cluster, "shop")
    assert (experiment.resource_type.name, experiment.failure_type) == ("BlockChaos", None)


def test_list_experiments_raises_for_forbidden_kind_that_campaigns_create(cluster):
    reject_requests(cluster.api, "podchaos", 403)
    with pytest.raises(ApiError):
        chaos_mesh.list_experiments(cluster, "shop")


@pytest.mark.parametrize(("action", "seconds"), [("ec2-stop", 60), ("ec2-restart", 0)])
def test_machine_experiment_is_active_in_every_namespace(cluster, action, seconds):
    start = cluster.clock()
    event = {"type": "Succeeded", "operation": "Apply", "timestamp": start.isoformat()}
    record = {"id": "i-0123", "selectorKey": ".", "phase": "Injected", "events": [event]}
    body = cluster.api.create_object("external", {"action": action}, plural="awschaos")
    body["status"] = {"experiment": {"containerRecords": [record]}}
    (experiment,) = chaos_mesh.list_experiments(cluster, None)
    interval = experiment.get_active_interval("payments", start + timedelta(seconds=60))
    assert interval == (start, start + timedelta(seconds=seconds))


@pytest.mark.parametrize(
    ("spec", "expected_type"),
    [
        ({"target": "Response", "abort": True, "delay": "1s"}, "http-abort"),
        ({"target": "Request", "abort": False, "delay": "1s"}, "http-delay"),
        ({"target": "Response", "replace": {"code": 503}}, "http-error"),
        ({"target": "Response", "replace": {"code": 404}}, "http"),
        ({"target": "Request", "replace": {"code": 503}}, "http"),
        ({"target": "Response", "delay": "1s", "replace": {"code": 503}}, "http"),
        ({"target": "Request", "patch": {"headers": [["a", "b"]]}}, "http"),
    ],
)
def test_http_experiment_is_labeled_by_its_actions(cluster, spec, expected_type):
    cluster.create_external_experiment("external", "httpchaos", ["web-1"], **spec)
    (experiment,) = chaos_mesh.list_experiments(cluster, "shop")
    assert experiment.failure_type == expected_type
