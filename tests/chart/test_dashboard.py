"""Tests of the Grafana dashboard. promtool evaluates its queries on the operator's metrics."""

import importlib
import json
import re
import shutil
import subprocess

import prometheus_client
import pytest
import yaml

from tests.support.helm_chart import ROOT, list_manifests, render_chart, requires_helm

DASHBOARD = json.loads((ROOT / "charts/cclh/files/dashboard.json").read_text())
VARIABLES = {"$namespace": "ops", "$service": "cclh", "$__rate_interval": "5m", "$__range": "5m"}
TARGET_LABELS = 'namespace="ops",service="cclh"'  # those that the chart's ServiceMonitor adds
LABEL_VALUE = "example"


def list_operator_series():
    """Return the operator's series as scraped, with one for each metric that has labels."""
    importlib.import_module("cclh.operator.main")  # registers the metrics
    series = {f"up{{{TARGET_LABELS}}}"}
    for collector in prometheus_client.REGISTRY._collector_to_names:
        if label_names := getattr(collector, "_labelnames", ()):
            # A copy, so that the process's registry gets no series.
            collector = type(collector)(collector._name, "", label_names, registry=None)
            collector.labels(*[LABEL_VALUE] * len(label_names))
        for family in collector.collect():
            for sample in family.samples:
                labels = "".join(f',{name}="{value}"' for name, value in sample.labels.items())
                series.add(f"{sample.name}{{{TARGET_LABELS}{labels}}}")
    return sorted(series)


def list_queries():
    """Return (PromQL, the labels that its result must have) for each panel and variable."""
    queries = [
        (
            target["expr"],
            dict.fromkeys(re.findall(r"{{(\w+)}}", target["legendFormat"]), LABEL_VALUE),
        )
        for panel in DASHBOARD["panels"]
        for target in panel["targets"]
    ]
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(
                r"label_values\((.+), (\w+)\)", variable["query"]
            ).groups()
            queries.append((selector, {label: VARIABLES[f"${variable['name']}"]}))
    return queries


def make_expression_test(query, labels):
    """Return a promtool test that `query` has a result with `labels` that is not NaN."""
    query = re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], query)
    matchers = ",".join(f'{name}="{value}"' for name, value in labels.items())
    return {
        "expr": f"group by ({','.join(labels)}) (({query}) >= 0)",
        "eval_time": "10m",
        "exp_samples": [{"labels": f"{{{matchers}}}", "value": 1}],
    }


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_every_query_returns_data_from_operator_metrics(tmp_path):
    test_group = {
        "interval": "1m",
        "input_series": [{"series": name, "values": "1+1x10"} for name in list_operator_series()],
        "promql_expr_test": [make_expression_test(*query) for query in list_queries()],
    }
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"tests": [test_group]}))
    command = ["promtool", "test", "rules", tmp_path / "tests.yaml"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


@requires_helm
def test_config_map_has_dashboard_and_sidecar_label():
    documents = render_chart(grafanaDashboard={"enabled": True, "labels": {"team": "sre"}})
    _, config_map = list_manifests(documents, "ConfigMap")
    assert json.loads(config_map["data"]["cclh.json"]) == DASHBOARD
    assert config_map["metadata"]["labels"].items() >= {("grafana_dashboard", "1"), ("team", "sre")}


@requires_helm
def test_values_reused_from_earlier_release_render_no_dashboard():
    assert len(list_manifests(render_chart(grafanaDashboard=None), "ConfigMap")) == 1
