"""Tests that the live commands use an installed operator's backends, and trust nothing else."""

import json
from types import SimpleNamespace

import pytest

from cclh.clients.kubernetes.kubeconfig import ClusterCredentials
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.live import installed_operator
from cclh.collectors.live.backends import resolve_backends
from cclh.collectors.live.options import ConnectionOptions
from tests.support import helm_chart
from tests.support.fake_backends import handle_prometheus, make_cluster_handler, make_service

API_HOST = "https://api.cluster.test"
PROXY = f"{API_HOST}/api/v1/namespaces"
METRICS_URL = "http://metrics.ops.svc:9090"
METRICS_PATH = "/api/v1/namespaces/ops/services/metrics:9090/proxy"


def make_config_map(namespace="cclh", **settings):
    metadata = {"namespace": namespace, "name": "cclh"}
    return {"metadata": metadata, "data": {"config.json": json.dumps(settings)}}


def make_binding(release_namespace, namespace=None, name=None):
    subject = {"kind": "ServiceAccount", "name": "cclh", "namespace": release_namespace}
    metadata = {"name": name or f"cclh:{release_namespace}", "namespace": namespace}
    return {"metadata": metadata, "subjects": [subject]}


def make_prometheus_config_map(url=METRICS_URL, **settings):
    return make_config_map(backends={"prometheus": {"url": url, **settings}})


@pytest.fixture
def start_cluster(api):
    """A function that starts an API server with `config_maps`; `errors` are by path substring."""

    def start_api_server(*config_maps, services=(), errors=(), bindings=()):
        handle_cluster = make_cluster_handler(list(services))

        def handle_request(call):
            for substring, response in dict(errors).items():
                if substring in call.path:
                    return response
            if call.path.endswith("/configmaps") and "labelSelector" in call.params:
                namespace = call.path.split("/")[-2]
                items = [
                    item
                    for item in config_maps
                    if namespace in ("v1", item["metadata"]["namespace"])
                ]
                return {"items": items, "metadata": {}}
            if call.path.endswith("rolebindings"):
                scope = call.path.split("/")[-2] if "/namespaces/" in call.path else None
                items = [item for item in bindings if item["metadata"].get("namespace") == scope]
                return {"items": items, "metadata": {}}
            return handle_cluster(call)

        return api(handle_request)

    return start_api_server


def resolve_for_shop(**options):
    return resolve_backends(ConnectionOptions(**options), CollectionRequest("shop"))


@pytest.mark.parametrize(
    ("url", "expected_urls"),
    [
        ("http://p.ops.svc:9090", [f"{PROXY}/ops/services/p:9090/proxy"]),
        ("http://P.ops.svc.cluster.local./a/b", [f"{PROXY}/ops/services/p:80/proxy/a/b"]),
        ("https://p.ops.svc", [f"{PROXY}/ops/services/https:p:443/proxy"]),
        ("http://p-0.p.ops.svc:1", [f"{PROXY}/ops/services/p:1/proxy"]),
        ("http://p:9090", [f"{PROXY}/cclh/services/p:9090/proxy"]),
        ("http://p.test", [f"{PROXY}/test/services/p:80/proxy", "http://p.test"]),
        ("https://p.example.test/a", ["https://p.example.test/a"]),
        ("http://[2001:db8::1]:1", ["http://[2001:db8::1]:1"]),
        ("http://p.ops.svc:99999", []),
        ("http://p\N{LATIN SMALL LETTER E WITH ACUTE}.example.test", []),
        ("http://p_q.ops.svc", []),
        ("http://p.ops.svc/../../../pods", []),
        ("http://p.ops.svc/%2e%2e/pods", []),
        (f"{PROXY}/ops/pods", []),
        ("http://localhost:1", []),
        ("http://127.1:1", []),
        ("http://[::1]:1", []),
    ],
)
def test_operator_url_is_translated_for_remote_cluster(url, expected_urls):
    credentials = ClusterCredentials(SimpleNamespace(host=API_HOST))
    assert installed_operator.list_client_urls(url, "cclh", credentials) == expected_urls


@helm_chart.requires_helm
def test_doctor_uses_rendered_chart_through_service_proxy(start_cluster, run_cli):
    values = {"prometheus": {"url": METRICS_URL, "tenant": "team"}}
    documents = helm_chart.render_chart(backends=values, otlp={"secretName": "otlp"})
    server = start_cluster(
        *helm_chart.list_manifests(documents, "ConfigMap"),
        bindings=helm_chart.list_manifests(documents, "ClusterRoleBinding"),
    )
    exit_code, output = run_cli("doctor", "-n", "shop")
    assert exit_code == 0, output
    assert f"{server.url}{METRICS_PATH}, from the operator's ConfigMap ops/cclh" in output
    assert "ok       metrics" in output
    assert "the operator receives the spans over OTLP" in output and "jaeger.url" not in output
    proxied_calls = [call for call in server.calls if METRICS_PATH in call.path]
    assert {call.headers["X-Scope-OrgID"] for call in proxied_calls} == {"team"}
    assert not any("secrets" in call.path for call in server.calls)


def test_collect_names_operator_as_origin(start_cluster, run_cli, tmp_path):
    start_cluster(make_prometheus_config_map())
    exit_code, output = run_cli("collect", "-n", "shop", "--out", tmp_path / "out")
    assert exit_code == 0 and "from the operator's ConfigMap cclh/cclh" in output


def test_external_backend_receives_no_credentials(start_cluster, serve, run_cli, tmp_path):
    (tmp_path / "token").write_text("local-file")
    prometheus = serve(handle_prometheus)
    start_cluster(make_prometheus_config_map(prometheus.url, secretDir=str(tmp_path)))
    assert run_cli("doctor", "-n", "shop")[0] == 0
    assert {call.headers.get("Authorization") for call in prometheus.calls} == {None}


@pytest.mark.parametrize("setting", ["secretDir: secret", "url: ''"])
def test_backend_with_own_secret_or_empty_url_takes_no_operator_url(
    start_cluster, tmp_path, setting
):
    start_cluster(make_prometheus_config_map())
    (tmp_path / "settings.yaml").write_text(f"prometheus: {{{setting}}}")
    assert resolve_for_shop(config=tmp_path / "settings.yaml").settings.prometheus.url == ""


def test_options_take_precedence_over_operator(start_cluster, tmp_path, monkeypatch):
    backends = {
        "prometheus": {"url": METRICS_URL, "tenant": "operator"},
        "tempo": {"url": "http://tempo.ops.svc:3200"},
        "loki": {"url": "http://logs.ops.svc", "tenant": "operator", "podLabel": "name"},
    }
    start_cluster(make_config_map(backends=backends))
    (tmp_path / "settings.yaml").write_text("loki: {tenant: user}")
    monkeypatch.setenv("CCLH_JAEGER", "http://jaeger.test")
    resolved = resolve_for_shop(
        prometheus="http://p.test", jaeger="http://jaeger.test", config=tmp_path / "settings.yaml"
    )
    assert resolved.origins == {
        "prometheus": "--prometheus",
        "jaeger": "$CCLH_JAEGER",
        "loki": "the operator's ConfigMap cclh/cclh",
    }
    prometheus, loki = resolved.settings.prometheus, resolved.settings.loki
    assert (prometheus.tenant, loki.tenant, loki.pod_label) == ("", "user", "name")


@pytest.mark.parametrize("errors", [{}, {"/v1/configmaps": (403, "")}])
def test_operator_that_watches_the_namespace_is_selected(start_cluster, errors):
    backends = {"prometheus": {"url": METRICS_URL, "laterSetting": 1}}
    start_cluster(
        make_config_map("another", backends=backends),
        make_config_map("shop", backends=backends, watchNamespaces=["payments"]),
        make_config_map("shop", backends=[]),
        {"metadata": {"namespace": "shop", "name": "dashboard"}},
        make_config_map("cclh", backends=backends),
        errors=errors,
    )
    assert resolve_for_shop().origins == {"prometheus": "the operator's ConfigMap cclh/cclh"}


def test_operator_that_watches_most_namespaces_is_selected(start_cluster):
    start_cluster(
        make_config_map("shop", watchNamespaces=["shop"]),
        make_config_map("platform"),
        bindings=[make_binding("platform")],
    )
    credentials = ConnectionOptions().load_credentials()
    assert installed_operator.find_operator(credentials, ["shop"]).namespace == "shop"
    assert installed_operator.find_operator(credentials, ["shop", "web"]).namespace == "platform"


@pytest.mark.parametrize("namespace", ["cclh", "monitoring"])
def test_tenant_does_not_select_backends_for_other_namespaces(start_cluster, namespace):
    start_cluster(make_config_map("blog"), make_config_map(namespace))
    credentials = ConnectionOptions().load_credentials()
    for namespaces in (["shop"], ["blog", "shop"]):
        assert installed_operator.find_operator(credentials, namespaces).namespace == namespace


@pytest.mark.parametrize(
    ("bindings", "namespaces", "is_selected"),
    [
        ([], ["shop"], False),
        ([make_binding("blog", "blog")], ["blog", "shop"], False),
        ([make_binding("blog", "shop", name="cclh")], ["shop"], False),
        ([make_binding("platform")], ["shop"], False),
        ([make_binding("blog", "shop")], ["shop"], True),
        ([make_binding("blog")], ["shop", "web"], True),
    ],
)
def test_operator_in_another_namespace_needs_a_role(
    start_cluster, bindings, namespaces, is_selected
):
    start_cluster(make_config_map("blog"), bindings=bindings)
    operator = installed_operator.find_operator(ConnectionOptions().load_credentials(), namespaces)
    assert (operator is not None) == is_selected


def test_unreachable_operator_backend_is_replaced_by_discovery(start_cluster):
    start_cluster(
        make_prometheus_config_map(),
        services=[make_service("prometheus-k8s", 9090)],
        errors={METRICS_PATH: (404, "")},
    )
    resolved = resolve_for_shop()
    assert resolved.origins == {"prometheus": "discovery"}
    assert "HTTP 404" in resolved.rejections["prometheus"].problem


@pytest.mark.parametrize(
    ("settings", "response", "expected_fix"),
    [
        ({"secretDir": "/secret"}, (401, ""), "Set prometheus.url and prometheus.secretDir"),
        ({}, (403, 'cannot get resource "services/proxy"'), "Allow `get` on services/proxy"),
        ({}, (404, ""), "Pass a URL that this machine can reach with --prometheus"),
    ],
)
def test_doctor_explains_unusable_operator_backend(
    start_cluster, run_cli, settings, response, expected_fix
):
    start_cluster(make_prometheus_config_map(**settings), errors={METRICS_PATH: response})
    _, output = run_cli("doctor", "-n", "shop")
    assert output.count(f"Prometheus at {METRICS_URL}, from the operator's ConfigMap") == 1
    assert f"Fix:  {expected_fix}" in output and "no Prometheus" not in output
