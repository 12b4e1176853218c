"""Tests for loading and validating collector settings."""

import hypothesis
import pytest
from hypothesis import strategies

from cclh.collectors.core import settings
from cclh.errors import InputError

CANONICAL_YAML = "prometheus:\n  url: http://p:9090\n  tenant: 007\nwindow:\n  stepSeconds: 30\n"


@pytest.fixture
def load(tmp_path):
    def load_content(content):
        path = tmp_path / "settings.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return settings.load_settings(path)

    return load_content


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_YAML.replace("\n", "\r\n"),
        CANONICAL_YAML.encode("utf-8-sig"),
        CANONICAL_YAML.encode("utf-16"),
        f"---\n{CANONICAL_YAML}loki:\n  # url: http://later\n---\n",
        CANONICAL_YAML.replace("http://p:9090", '" http://p:9090/ "').replace("30", '"30"'),
        '{"prometheus": {"url": "http://p:9090", "tenant": "007"}, "window": {"stepSeconds": 30}}',
    ],
)
def test_load_settings_accepts_common_encodings_and_formats(load, content):
    assert load(content) == load(CANONICAL_YAML)
    assert (load(content).prometheus.tenant, load(content).window.step_seconds) == ("007", 30)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("promethues:\n  url: http://p", "promethues: Extra inputs"),
        ("prometheus:\n  url: p:9090", "prometheus.url: .* http://"),
        ("prometheus:\n  url: http://me:hunter2@p", "no credentials"),
        ("prometheus:\n  url: http://p:hunter2", "prometheus.url"),
        ("prometheus:\n\turl: hunter2", "line 2"),
        ("loki:\n  tenant: a\n  tenant: b", "line 3: tenant is set twice"),
        ("window:\n  stepSeconds: 5m", "window.stepSeconds"),
        ("jaeger: {url: 'http://j'}\ntempo: {url: 'http://t'}", "not both"),
        ("prometheus: {queries: [{name: a, family: cpu, query: up}]}", r"\$scope"),
        ("loki: {clusterLabels: {'a\"} or {b': c}}", "clusterLabels"),
        (CANONICAL_YAML + "---\n" + CANONICAL_YAML, "YAML documents"),
        ("loki:\n  tenant: é".encode("cp1252"), "UTF-8"),
        ("[" * 100_000, "nest"),
        ("[" * 17 + "]" * 17, "nested deeper than 16"),
        ("a: &a [" + "x," * 200 + "]\nb: [" + "*a," * 200 + "]", "aliases expanded"),
        ("a: &a " + "x" * 99_999 + "\nb: [" + "*a," * 20 + "]", "aliases expanded"),
        ("#" * 300_000, "larger than"),
        ("loki: &a {tenant: *a}", "aliases expanded"),
        ("window: {stepSeconds: !!int hunter2}", "window.stepSeconds"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_load_settings_error_names_cause_but_not_value(load, content, cause):
    with pytest.raises(InputError, match=cause) as raised:
        load(content)
    assert "hunter2" not in str(raised.value)


@hypothesis.given(strategies.text("ab:-[]{}!&*'\"\n 0%|>?", max_size=30))
def test_load_settings_returns_settings_or_input_error_for_any_text(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzzed.yaml"
    path.write_text(text)
    try:
        assert isinstance(settings.load_settings(path), settings.CollectorSettings)
    except InputError as error:
        assert str(path) in str(error)
