"""The console in Chromium, against the real API server and operator."""

import time

import pytest
import requests
from playwright.sync_api import expect

from cclh.diagnosis.checks.state.times import GRACE_SECONDS
from lab.cluster import wait_until
from tests.support import console
from tests.support.operator_e2e import make_incident

pytestmark = pytest.mark.skipif(not console.CHROMIUM, reason="needs chromium on PATH")
READABLE, FORBIDDEN = "console-app", "console-vault"


def make_deployment(name, **container):
    labels = {"app": name}
    container |= {"name": name, "image": "localhost/tools:lab", "command": ["sleep", "3600"]}
    pod_spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": labels}, "spec": pod_spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": READABLE, "name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


@pytest.fixture(scope="session")
def application(lab, operator):
    """The time since which api in READABLE lacks a Secret. FORBIDDEN has the incident `hidden`."""
    for namespace in (READABLE, FORBIDDEN):
        lab.apply_namespace(namespace)
    lab.apply_manifests(
        make_deployment("web"), make_deployment("api", envFrom=[{"secretRef": {"name": "db"}}])
    )
    wait_until(
        lambda: "CreateContainerConfigError" in lab.run_kubectl("get", "pods", "-n", READABLE),
        "the pod of api to fail",
    )
    failure_time = time.monotonic()
    lab.apply_manifests(make_incident(FORBIDDEN, "hidden"))
    yield failure_time
    lab.run_kubectl("delete", "namespace", READABLE, FORBIDDEN, "--wait=false")


@pytest.fixture
def console_incident(operator, application):
    """The diagnosed incident `outage` in READABLE."""
    time.sleep(max(application + GRACE_SECONDS - time.monotonic(), 0))
    status = operator.diagnose_incident(READABLE, "outage")["status"]
    assert status["verdict"] == "CulpritFound", status


@pytest.fixture
def restricted_kubeconfig(lab, operator, console_incident, tmp_path):
    """A user with permissions only in READABLE and on reports, who may not list namespaces."""
    account = f"--serviceaccount={READABLE}:engineer"
    for namespace, *arguments in (
        (READABLE, "serviceaccount", "engineer"),
        (READABLE, "role", "rca", "--verb=*", "--resource=rcaincidents"),
        (READABLE, "rolebinding", "rca", "--role=rca", account),
        (READABLE, "rolebinding", "edit", "--clusterrole=edit", account),
        (operator.namespace, "role", "console", "--verb=get", "--resource=services/proxy"),
        (operator.namespace, "rolebinding", "console", "--role=console", account),
    ):
        lab.run_kubectl("create", "-n", namespace, *arguments)
    yield lab.export_kubeconfig(tmp_path / "kubeconfig", READABLE, "engineer")
    lab.run_kubectl("delete", "role,rolebinding", "console", "-n", operator.namespace)


@pytest.mark.early
def test_administrator_sees_every_namespace(application):
    with console.run_console_command() as url:
        console.wait_for_text(f"{url}?q=console-", f"{FORBIDDEN}/hidden")


@pytest.mark.during_campaign
def test_restricted_user_works_through_incident(lab, restricted_kubeconfig):
    def fetch_incident():
        return lab.get_json("rcaincident", "outage", "-n", READABLE)

    with (
        console.run_console_command("--kubeconfig", restricted_kubeconfig) as url,
        console.open_page() as page,
    ):
        assert console.submit_from_other_origin(page, f"{url}confirm/{READABLE}/outage") == 403
        assert "confirmed" not in fetch_incident()["spec"]
        for path in ("incidents", "sections", "report"):
            assert requests.get(f"{url}{path}/{FORBIDDEN}/hidden").status_code == 403

        page.goto(url)
        expect(page.locator(".row")).to_have_count(1)
        assert FORBIDDEN not in page.content()
        page.get_by_role("link", name="MissingSecret").click()
        expect(page.locator(".answer")).to_contain_text('secret "db" not found')
        assert "MissingSecret" in console.inspect_confirm_and_download(page, "api", "web")
        label = wait_until(lambda: fetch_incident()["status"].get("label"), "the label")
        assert label["culprit"].startswith("api")
        page.get_by_role("button", name="Rerun").click()
        expect(page.locator(".runs li")).to_have_count(2)

        page.get_by_role("button", name="Diagnose now").click()
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Save as RCAIncident")).to_be_visible()
        expect(page.locator(".answer")).to_contain_text("MissingSecret")

        page.goto(url)
        expect(page.locator(".recurrences")).to_contain_text("2 times")
        lab.run_kubectl("delete", "rolebinding", "rca", "edit", "-n", READABLE)
        expect(page.locator("#incidents")).to_contain_text("No readable namespace")
