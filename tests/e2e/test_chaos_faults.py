"""The fake Chaos Mesh controller executes a campaign's HTTP and DNS specs as real faults."""

import json

import pytest

from cclh.api.campaign import CampaignCase, CampaignSpec
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.kubeconfig import load_credentials
from cclh.operator.campaigns import fault_specs, targets
from lab.chaosmesh import injections

# The shop returns 404 for this path and records nothing, so other tests see no fault.
UNUSED_PATH = "/unused"
REQUEST_SCRIPT = f"""
import http.client, json, time
start = time.monotonic()
try:
    connection = http.client.HTTPConnection("shipping", timeout=10)
    connection.request("GET", "{UNUSED_PATH}")
    result = connection.getresponse().status
except OSError as error:
    result = type(error).__name__
print(json.dumps([result, time.monotonic() - start]))
"""


def send_request(shop):
    """Return the status or exception name, and the seconds, of a request from load to shipping."""
    return json.loads(
        shop.run_kubectl("exec", "deployment/load", "--", "python", "-c", REQUEST_SCRIPT)
    )


@pytest.mark.parametrize(
    ("fault", "workload", "expected_result", "min_seconds"),
    [
        ("http-abort", "shipping", "RemoteDisconnected", 0),
        ("http-delay", "shipping", 404, 0.5),
        ("http-error", "shipping", 500, 0),
        ("dns", "load", "gaierror", 0),
    ],
)
def test_fault_changes_requests_until_reverted(
    lab, running_shop, fault, workload, expected_result, min_seconds
):
    namespace = running_shop.namespace
    api = resource_client.ApiClient(load_credentials().configuration)
    (target,) = targets.list_targets(api, namespace, f"app={workload}")
    case = CampaignCase(fault=fault, intensity="high" if min_seconds else None)
    resource_type, spec = fault_specs.build_chaos_spec(
        case, target, CampaignSpec(http_path=UNUSED_PATH), namespace
    )
    revert_fault = injections.inject_fault(
        {"kind": resource_type.name, "spec": spec}, namespace, target.name
    )
    try:
        result, seconds = send_request(running_shop)
    finally:
        revert_fault()
    assert result == expected_result
    assert seconds >= min_seconds  # a lower bound, which load on the machine cannot break
    assert send_request(running_shop)[0] == 404
