"""Tests for the generated CRDs and the chart's values schema."""

import itertools
import re

import pytest
import yaml

from cclh.api import crd_generation, incident
from cclh.api.diagnosis import Diagnosis
from charts import generate


def walk_schema(schema, path=""):
    yield path, schema
    for name, field in schema.get("properties", {}).items():
        yield from walk_schema(field, f"{path}.{name}")
    if "items" in schema:
        yield from walk_schema(schema["items"], f"{path}[]")


def get_root_schema(kind):
    return crd_generation.build_crd(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def test_generated_files_match_the_types():
    stale_files = [
        path.name for path, text in generate.render_files().items() if path.read_text() != text
    ]
    assert not stale_files, "run charts/generate.py"


@pytest.mark.parametrize("kind", crd_generation.KINDS, ids=lambda kind: kind.name)
def test_every_crd_field_has_type_and_description(kind):
    for part in ("spec", "status"):
        for path, schema in walk_schema(get_root_schema(kind)["properties"][part], part):
            assert schema["type"] != "object" or schema["properties"], path
            assert path.endswith("[]") or schema["description"], path


@pytest.mark.parametrize("kind", crd_generation.KINDS, ids=lambda kind: kind.name)
def test_every_printer_column_refers_to_a_field(kind):
    fields = {path for path, _ in walk_schema(get_root_schema(kind))} | {
        ".metadata.creationTimestamp"
    }
    assert {re.sub(r"\?\(.*\)", "", column.path) for column in kind.columns} <= fields


def test_incident_status_includes_all_diagnosis_fields():
    status = get_root_schema(incident.INCIDENT_KIND)["properties"]["status"]["properties"]
    assert set(Diagnosis.model_json_schema()["properties"]) <= set(status)


def test_values_file_and_schema_have_the_same_keys():
    defaults = yaml.safe_load((generate.ROOT / "charts/cclh/values.yaml").read_text())
    assert {*defaults, "global"} == set(generate.build_values_schema()["properties"])


def test_every_value_has_a_description():
    """A `# --` comment directly above a key documents it and all keys nested in it."""
    text = (generate.ROOT / "charts/cclh/values.yaml").read_text()
    lines = text.splitlines()

    def list_undocumented_keys(mapping, prefix):
        for key, value in mapping.value:
            preceding_lines = reversed(lines[: key.start_mark.line])
            comments = itertools.takewhile(lambda line: line.strip()[:1] == "#", preceding_lines)
            if any(comment.strip().startswith("# -- ") for comment in comments):
                continue
            if isinstance(value, yaml.MappingNode) and value.value:
                yield from list_undocumented_keys(value, f"{prefix}{key.value}.")
            else:
                yield prefix + key.value

    assert list(list_undocumented_keys(yaml.compose(text), "")) == []
