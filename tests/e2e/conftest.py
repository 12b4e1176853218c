"""Fixtures for tests that need a cluster.

A shop needs a baseline of several minutes before a fault is injected. All shops of the selected
tests therefore start with the session, and tests that need none run first. No test starts or
removes a shop, because that saturates the CPU and is a real fault for the other shops. When a
shop's fault has ended, its load is reduced instead.

While shops load the CPU, a start of the operator takes up to two minutes. Its values are set
once, and the tests that need it absent share one uninstallation at the end.
"""

import contextlib
import json
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from lab import chaosmesh, faults
from lab.campaigns import ShortCampaign
from lab.cluster import ADDRESS, Cluster
from lab.releases import Release
from lab.shops import Shop, generate_namespace_name
from tests.support import released_installation
from tests.support.operator_e2e import ALERTS_TOKEN, BlockingProxy
from tests.support.webhook_server import FakeWebhookServer

OTLP_TOKEN = "e2e-token"
AUTO_MONITOR_LABEL = "e2e.cclh.dev/monitored"


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "outage(fault, workload, size): the fault that the `outage` fixture injects"
    )
    config.addinivalue_line("markers", "shop(**values): chart values for `shop`")
    config.addinivalue_line("markers", "early: starts a long wait, so it runs once shops are ready")
    config.addinivalue_line("markers", "disruptive: disrupts or loads the cluster, so it runs late")
    config.addinivalue_line(
        "markers", "during_campaign: a module that runs while `campaign` waits for its faults"
    )


def pytest_collection_modifyitems(items):
    def get_sort_key(item):
        names = getattr(item, "fixturenames", ())
        needs_baseline = not {"shop", "campaign_run", "alerting_fault"}.isdisjoint(names)
        if item.get_closest_marker("early"):
            return False, False, False, True, False
        is_last = "uninstalled_operator" in names
        is_disruptive = bool(item.get_closest_marker("disruptive"))
        needs_baseline |= bool(item.get_closest_marker("during_campaign"))
        return is_last, is_disruptive, "outage" in names, needs_baseline, True

    items.sort(key=get_sort_key)


def _is_fixture_used(request, name):
    return any(name in item.fixturenames for item in request.session.items)


@pytest.fixture(scope="session")
def cluster():
    return Cluster.from_environment() or pytest.skip("needs a cluster: run `make e2e`")


@pytest.fixture(scope="session")
def lab(cluster):
    """The cluster, for tests that access the lab's nodes or servers directly."""
    return cluster if cluster.state else pytest.skip("needs the lab, not a given cluster")


@pytest.fixture
def empty_namespace(cluster):
    cluster.apply_namespace(name := generate_namespace_name())
    yield name
    cluster.run_kubectl("delete", "namespace", name, "--wait=false")


@pytest.fixture(scope="session")
def settings_file(cluster, tmp_path_factory):
    """A file for `--config` with the cluster's backends and windows that fit a new shop."""
    path = tmp_path_factory.mktemp("settings") / "settings.json"
    path.write_text(json.dumps(cluster.settings))
    return path


@pytest.fixture(scope="session")
def operator(installed_release):
    """The Helm release with campaigns and autoMonitor; in the lab also alerts and notifications.

    It watches all namespaces unless E2E_WATCH is set, and monitors the shops of `outage` faults.
    """
    return installed_release[0]


@pytest.fixture(scope="session")
def released_state(installed_release):
    """What the last released version had stored before it was upgraded to `operator`."""
    return installed_release[1] or pytest.skip("needs the lab, and the released commit in git")


@pytest.fixture(scope="session")
def installed_release(request, cluster, tmp_path_factory):
    """The values of `operator` and `released_state`."""
    namespace = os.environ.get("E2E_RELEASE", "cclh")
    values = {
        "campaigns": {"enabled": True},
        "autoMonitor": {"enabled": True, "namespaceSelector": AUTO_MONITOR_LABEL},
    }
    if cluster.state:
        values |= _prepare_lab_values(request, cluster, namespace)
    is_upgraded = (
        cluster.state
        and _is_fixture_used(request, "released_state")
        and released_installation.has_released_commit()
    )
    if is_upgraded:
        cluster.apply_namespace(released_installation.NAMESPACE)
    if watch_namespaces := os.environ.get("E2E_WATCH"):
        values |= {"watchNamespaces": watch_namespaces.split(","), "crds": {"install": False}}
        for watched_namespace in values["watchNamespaces"]:
            cluster.apply_namespace(watched_namespace)
        values["watchNamespaces"] += [released_installation.NAMESPACE] if is_upgraded else []
    release, released_state = Release(cluster, namespace, is_deferred=True, **values), None
    try:
        if is_upgraded:
            released_installation.install_released_chart(release, tmp_path_factory.mktemp("chart"))
            released_state = released_installation.create_stored_state(release)
        release.upgrade_chart()
        yield release, released_state
    finally:
        release.uninstall_chart()
        if is_upgraded:
            cluster.run_kubectl(
                "delete", "namespace", released_installation.NAMESPACE, "--wait=false"
            )


def _prepare_lab_values(request, lab, namespace):
    """Create the Secrets for all tests' chart values, and return those values.

    They are set at installation, because every upgrade restarts the operator.
    """
    lab.apply_namespace(namespace)
    lab.apply_secret(namespace, "alerts", token=ALERTS_TOKEN)
    lab.apply_secret(namespace, "slack", url=request.getfixturevalue("slack_server").url)
    lab.apply_secret(namespace, "truncated-model", **{"model.safetensors": "truncated"})
    values = {
        "alerts": {"secretName": "alerts", "leadMinutes": 0},  # shops have no older data
        "notifications": [{"name": "team", "format": "slack", "secretName": "slack"}],
        "models": {"truncated": {"secret": {"secretName": "truncated-model"}}},
        "training": {"pods": 2},
    }
    if _is_fixture_used(request, "prometheus_proxy"):
        lab.apply_secret(namespace, "prometheus", token="first")
        url = request.getfixturevalue("prometheus_proxy").url
        values["backends"] = {"prometheus": {"url": url, "secretName": "prometheus"}}
    return values


@pytest.fixture(scope="session")
def prometheus_proxy(lab):
    """The proxy through which `operator` reaches Prometheus, until a test upgrades it."""
    with BlockingProxy(lab.prometheus) as proxy:
        yield proxy
        proxy.shutdown()


@pytest.fixture(scope="session")
def persisted_incident(operator, running_shop):
    """An incident whose status no longer changes, diagnosed before `uninstalled_operator`."""
    operator.diagnose_incident(running_shop.namespace, "persisted")
    if "notifications" in operator.values:  # the delivery changes the status after Ready
        is_sent = "--for=jsonpath={.status.notifications[0].state}=Sent"
        running_shop.run_kubectl("wait", "rcaincident/persisted", is_sent, "--timeout=120s")
    return operator.wait_for_diagnosis(running_shop.namespace, "persisted")


@pytest.fixture(scope="session")
def uninstalled_operator(request):
    """Uninstalls `operator`, if the session has it. Tests that use this run last."""
    if _is_fixture_used(request, "persisted_incident"):
        request.getfixturevalue("persisted_incident")
    if _is_fixture_used(request, "installed_release"):
        release = request.getfixturevalue("operator")
        release.uninstall_chart()
        release.wait_until_stopped()


@pytest.fixture(scope="session")
def slack_server(lab):
    """The webhook that receives the notifications of `operator`."""
    with contextlib.closing(FakeWebhookServer(ADDRESS)) as server:
        yield server


@pytest.fixture(scope="session")
def running_shop(shop_pool):
    """A shared shop. It may be seconds old, and only `campaign` injects faults into it."""
    return shop_pool.shops["running"]


@pytest.fixture
def shop(request, shop_pool):
    """A shop for one test, with a complete baseline, ready for `faults.inject_fault`."""
    shop = shop_pool.shops[request.node.nodeid]
    shop.wait_for_baseline()
    yield shop
    shop.reduce_load()


@pytest.fixture
def outage(request, shop_pool):
    """A completed fault, shared by all tests with equal `outage` marks."""
    key = repr(request.node.get_closest_marker("outage"))
    if key not in shop_pool.outages:
        pytest.skip("this fault needs the lab, not a given cluster")
    return shop_pool.outages[key].result()


@pytest.fixture(scope="session")
def chaos_mesh(lab, shared):
    """Chaos Mesh's CRDs, with no controller."""
    chaosmesh.install_chaos_crds(lab)


@pytest.fixture(scope="session")
def campaign(campaign_run):
    """A completed short campaign. The fake Chaos Mesh controller keeps running in its namespace."""
    return campaign_run.result()


@pytest.fixture(scope="module", autouse=True)
def start_campaign_if_marked(request):
    if request.node.get_closest_marker("during_campaign") and _is_fixture_used(request, "campaign"):
        with contextlib.suppress(pytest.skip.Exception):  # only the campaign's tests are skipped
            request.getfixturevalue("campaign_run")


@pytest.fixture(scope="session")
def campaign_run(operator, chaos_mesh, running_shop):
    """A future of `campaign`, which runs in the background."""
    shop = running_shop

    def run_campaign():
        campaign = ShortCampaign(operator, shop.namespace, "short")
        shop.wait_for_baseline()
        campaign.run_to_completion(shop)
        return campaign

    with chaosmesh.run_controller(shop.namespace):
        yield _run_in_background(run_campaign)
        # Delete while the controller can remove finalizers, which block namespace deletion.
        shop.run_kubectl("delete", "networkchaos,stresschaos,podchaos", "--all")


@pytest.fixture
def otlp_operator(outage, shop_pool):
    """The release that received the spans of the `otlp=True` outage. It has no trace store."""
    return shop_pool.receiver


@pytest.fixture(scope="session", autouse=True)
def shop_pool(request, cluster):
    shop_pool = ShopPool(cluster)
    request.addfinalizer(shop_pool.delete_resources)
    release = None
    if _is_fixture_used(request, "installed_release"):
        release = request.getfixturevalue("operator")  # first: other releases need its CRDs
    for item in request.session.items:
        shop_pool.register_test(item)
    shop_pool.start_shops()
    if release and shop_pool.shops and "watchNamespaces" in release.values:
        release.values["watchNamespaces"] += [shop.namespace for shop in shop_pool.shops.values()]
        release.upgrade_chart()
    return shop_pool


class ShopPool:
    """The shops of a test session, and the faults that run in them in the background."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.values, self.shops = {}, {}
        self.faults, self.outages = {}, {}
        self.receiver = None

    def register_test(self, item):
        """Register the shops and the fault that the test `item` needs."""
        if "running_shop" in item.fixturenames:
            self.values["running"] = {}
        if "alerting_fault" in item.fixturenames:
            self.values["alerting"] = {}
        if "shop" in item.fixturenames:
            mark = item.get_closest_marker("shop")
            self.values[item.nodeid] = mark.kwargs if mark else {}
        mark = item.get_closest_marker("outage")
        if not mark or repr(mark) in self.faults:
            return
        if self.cluster.state or mark.args[0] not in faults.LAB_ONLY_FAULTS:
            values = self.install_receiver() if mark.kwargs.get("otlp") else {}
            self.values[repr(mark)] = {"useSpareNode": mark.args[0] == "lost-node", **values}
            self.faults[repr(mark)] = mark.args

    def start_shops(self):
        def install_shop(key):
            self.shops[key] = Shop(self.cluster, **self.values[key])

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(install_shop, self.values))
        for shop in self.shops.values():
            shop.start_baseline()
        for key, fault in self.faults.items():
            # Tests create the monitors of healthy shops, and `receiver` acts in its own shop.
            if fault[0] != "nothing" and "otlpEndpoint" not in self.values[key]:
                namespace = self.shops[key].namespace
                self.cluster.run_kubectl(
                    "label", "namespace", namespace, f"{AUTO_MONITOR_LABEL}=true"
                )
            self.outages[key] = _run_in_background(_run_outage, self.shops[key], *fault)

    def install_receiver(self):
        """Install an operator that receives one namespace's spans, and return its shop's values."""
        namespace = generate_namespace_name()
        self.cluster.apply_namespace(namespace)
        self.cluster.apply_namespace("cclh-otlp")
        self.cluster.apply_secret("cclh-otlp", "otlp", token=OTLP_TOKEN)
        self.receiver = Release(
            self.cluster,
            "cclh-otlp",
            watchNamespaces=[namespace],
            crds={"install": False},
            storage={"type": "ephemeral"},
            backends={"jaeger": {"url": ""}},
            otlp={"secretName": "otlp"},
        )
        return {
            "namespace": namespace,
            "otlpEndpoint": "http://cclh.cclh-otlp:4318",
            "otlpHeaders": f"authorization=Bearer%20{OTLP_TOKEN}",
        }

    def delete_resources(self):
        if self.receiver:
            self.receiver.uninstall_chart()
        for shop in self.shops.values():
            shop.delete_namespace()


def _run_outage(shop, *fault):
    outage = faults.run_fault_scenario(shop, *fault)
    if outage.culprit:  # a shop without a fault keeps its load for later tests
        shop.reduce_load()
    return outage


def _run_in_background(job, *arguments):
    def run_job():
        try:
            future.set_result(job(*arguments))
        except Exception as error:
            future.set_exception(error)

    future = Future()
    # Unlike an executor's thread, a daemon thread does not block an interrupted run from exiting.
    threading.Thread(target=run_job, daemon=True).start()
    return future
