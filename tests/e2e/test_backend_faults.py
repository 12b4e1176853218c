"""Applies every proxy fault to every backend. Each collection must report the source and cause.

Prometheus, Jaeger and the API server are real; Loki and Tempo are fakes.
"""

import copy
import re
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from cclh.clients import http_session
from cclh.clients.kubernetes import reader
from cclh.clients.kubernetes.kubeconfig import ClusterCredentials, load_credentials
from cclh.collectors import snapshot_collector
from cclh.collectors.core import settings
from cclh.collectors.core.request import CollectionRequest
from cclh.errors import CclhError
from lab.cluster import wait_until
from lab.proxy import FAULTS, FaultyProxy
from tests.support import servers

pytestmark = pytest.mark.during_campaign

API = "The Kubernetes API"
TARGETS = {  # (service name, pattern of the failing paths, affected source)
    "prometheus": ("Prometheus", "", "metrics"),
    "prometheus-ranges": ("Prometheus", "query_range", "metrics"),
    "jaeger": ("Jaeger", "/traces", "traces"),
    "tempo": ("Tempo", "/api/traces/", "traces"),
    "loki": ("Loki", "query_range", "logs"),
    "api": (API, "", "cluster"),
    "api-lists": (
        API,
        "/(events|services|endpointslices|replicasets|jobs|controllerrev|nodes)",
        "cluster",
    ),
    "api-logs": (API, "/log", "logs"),
}
TIMEOUT_PATTERN = r"timed out|exceeded limits\.sourceSeconds"
CAUSES = {
    "slow": TIMEOUT_PATTERN,
    "slow-body": TIMEOUT_PATTERN,
    "hang": TIMEOUT_PATTERN,
    "reset": "Connection reset|sent an incomplete response",
    "429": "returned HTTP 429: too many outstanding requests",
    "500": "returned HTTP 500: the storage is unavailable",
    "expired": "returned HTTP 401: Unauthorized; check the credentials, which may have expired",
    "html": "cannot be parsed|has no log of",
    "half": "sent an incomplete response",
    "nan": "NaN or infini",
    "endless": f"more than 32 MiB|{TIMEOUT_PATTERN}",
}
CASES = [(t, f) for t in TARGETS for f in FAULTS if not (f == "nan" and t.startswith("api"))]
TIMEOUT_FAULTS = ("slow", "slow-body", "hang")
TIMEOUT_SECONDS = 4
SHORT_LIMITS = settings.Limits(request_seconds=TIMEOUT_SECONDS, source_seconds=TIMEOUT_SECONDS)


def run_fake_tempo(namespace):
    def handle_request(call):
        if call.path == "/api/status/buildinfo":
            return {"version": "2.9.0"}  # no query_end_cutoff to wait for
        if call.path == "/api/search":
            return {"traces": [{"traceID": f"{int(call.params['start']):x}"}]}
        resource_attributes = {"k8s.namespace.name": namespace, "service.name": "frontend"}
        pairs = [
            {"key": key, "value": {"stringValue": value}}
            for key, value in resource_attributes.items()
        ]
        start = str(time.time_ns() - 30 * 10**9)
        span = {"traceId": call.path[-32:], "spanId": "1", "startTimeUnixNano": start}
        return {"batches": [{"resource": {"attributes": pairs}, "scopeSpans": [{"spans": [span]}]}]}

    return servers.run_server(servers.ScriptedServer(handle_request))


@pytest.fixture(scope="module")
def collect(cluster, running_shop):
    """A function that collects with `target` behind a faulty proxy and no optional backend."""

    def collect_through_proxy(target, fault):
        service, paths, source = TARGETS[target]
        backend, login = service.lower(), load_credentials()
        config = copy.copy(login.configuration)
        values = {"window": {"lookbackSeconds": 90}}
        if service == API:
            cert = (config.cert_file, config.key_file) if config.cert_file else None
            proxy = FaultyProxy(login.host, verify=config.ssl_ca_cert or True, cert=cert)
            config.host, login = proxy.url, ClusterCredentials(config)
        else:
            proxy = FaultyProxy(fake_tempo.url if backend == "tempo" else getattr(cluster, backend))
            values[backend] = {"url": proxy.url}
        if target == "api":  # without the API server, pods come from Prometheus
            values["prometheus"] = {"url": cluster.prometheus}
        request = CollectionRequest(
            running_shop.namespace,
            selector=None if target in ("api", "api-logs") else "app=frontend",
        )
        proxy.fault, proxy.path_pattern, proxy.delay = fault, paths, 0.6 * TIMEOUT_SECONDS
        timeouts_by_url[proxy.url] = fault in TIMEOUT_FAULTS and SHORT_LIMITS.timeouts
        with proxy:
            try:
                snapshot = snapshot_collector.collect_snapshot(
                    request,
                    settings.CollectorSettings(**values),
                    require_metrics=source == "metrics",
                    credentials=login,
                )
            except CclhError as error:
                return error.reason, str(error), proxy
        (source_status,) = (s for s in snapshot.sources if s.name == source)
        return source_status.state, source_status.message, proxy

    class ShortTimeoutSession(http_session.HttpSession):
        """Applies the short timeout to the faulty service only: others may be slow under load."""

        def __init__(self, name, url, timeouts, **options):
            super().__init__(name, url, timeouts_by_url.get(url) or timeouts, **options)

    timeouts_by_url = {}
    with (
        run_fake_tempo(running_shop.namespace) as fake_tempo,
        mock.patch.object(http_session, "HttpSession", ShortTimeoutSession),
    ):
        for target in TARGETS:
            wait_until(
                lambda t=target: is_healthy(*collect_through_proxy(t, None)), f"data from {target}"
            )
        yield collect_through_proxy


def is_healthy(state, message, proxy):
    has_rates = not message.startswith("Prometheus") or "cAdvisor" in message
    return state in ("Complete", "Partial") and has_rates and " failed: " not in message


@pytest.fixture(scope="module")
def outcomes(collect):
    """The result of each case, collected concurrently because most of the time is I/O wait."""
    results = {}
    for faults, worker_count in (
        (TIMEOUT_FAULTS, 24),
        (set(FAULTS) - {*TIMEOUT_FAULTS, "endless"}, 6),
    ):
        cases = [case for case in CASES if case[1] in faults]
        with ThreadPoolExecutor(worker_count) as pool:
            results |= zip(cases, pool.map(lambda case: collect(*case), cases), strict=True)
    return results


def assert_fault_reported(target, fault, outcome):
    state, message, proxy = outcome
    service, _, source = TARGETS[target]
    assert re.search(CAUSES[fault], message) and service in message, message
    if (target, fault) == ("api", "expired"):
        assert state == "Forbidden"
    else:
        fatal = ["PrometheusUnavailable"] if source == "metrics" else []
        if service == API and fault in TIMEOUT_FAULTS:  # the pod list may time out too
            fatal.append("ClusterUnavailable")
        assert state in ("Partial", "Unavailable", *fatal)
    # A failing service gets three attempts for a few requests; the rest are not sent.
    failing = [line for line in proxy.requests if re.search(proxy.path_pattern, line)]
    assert (
        fault not in ("429", "500", "reset")
        or len(failing) <= 3 * 2 * http_session.MAX_CONSECUTIVE_FAILURES
    )


@pytest.mark.parametrize(("target", "fault"), [case for case in CASES if case[1] != "endless"])
def test_collection_reports_fault_and_source(outcomes, target, fault):
    assert_fault_reported(target, fault, outcomes[target, fault])


@pytest.mark.parametrize("target", TARGETS)
def test_endless_responses_are_aborted_with_bounded_memory(collect, target):
    with mock.patch.multiple(http_session, MAX_RESPONSE_BYTES=2**25, LARGE_RESPONSE_BYTES=2**20):
        tracemalloc.start()
        try:
            outcome = collect(target, "endless")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert_fault_reported(target, "endless", outcome)
    assert peak < 3 * 2**25


def test_pod_limit_is_enforced_without_listing_pods(cluster, running_shop):
    login = load_credentials()
    config = settings.CollectorSettings(prometheus={"url": cluster.prometheus}, limits={"pods": 3})
    with login.open_session(config.limits.timeouts) as api:
        assert reader.count_pods(api, running_shop.namespace, None, 4) == 4
        assert reader.count_pods(api, running_shop.namespace, "app=nothing", 4) == 0
    with (
        mock.patch.object(reader, "list_objects", side_effect=AssertionError),
        pytest.raises(CclhError, match="more than 3 pods"),
    ):
        snapshot_collector.collect_snapshot(CollectionRequest(running_shop.namespace), config)
