"""Generates CustomResourceDefinitions from the resource types.

Kubernetes accepts only structural schemas: no references, no unions with null, and no
`additionalProperties: false`, since it prunes or rejects unknown fields itself.
"""

from typing import Any

from cclh.api import campaign, incident, meta, model, monitor
from cclh.api.diagnosis import Diagnosis
from cclh.utils.schema import ApiModel

KINDS = (incident.INCIDENT_KIND, campaign.KIND, model.KIND, monitor.KIND)

Schema = dict[str, Any]


def build_crd(kind: meta.CustomResourceKind) -> Schema:
    """Return the CustomResourceDefinition manifest of `kind`."""
    version = {
        "name": meta.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": name, "type": type_, "jsonPath": path, "priority": int(wide)}
            for name, path, type_, wide in kind.columns
        ],
        "schema": {
            "openAPIV3Schema": {
                "description": kind.description,
                "type": "object",
                "properties": {
                    "apiVersion": {"type": "string"},
                    "kind": {"type": "string"},
                    "metadata": {"type": "object"},
                    # CEL transition rules are skipped when `spec` is absent, so it has a default.
                    "spec": {**_build_schema(kind.spec), **_build_spec_default(kind.spec)},
                    # This default tells GitOps tools that a new object is not yet reconciled.
                    "status": {**_build_schema(kind.status), "default": {"observedGeneration": -1}},
                },
            }
        },
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{meta.GROUP}"},
        "spec": {
            "group": meta.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind.name,
                "plural": kind.plural,
                "singular": kind.name.lower(),
                "shortNames": [kind.short_name],
                "categories": [meta.CATEGORY],
            },
            "versions": [version],
        },
    }


def _build_spec_default(spec: type[ApiModel]) -> Schema:
    """Return an empty default for `spec` if all of its fields are optional."""
    is_optional = not any(field.is_required() for field in spec.model_fields.values())
    return {"default": {}} if is_optional else {}


def _build_schema(model_type: type[ApiModel]) -> Schema:
    schema = model_type.model_json_schema()
    if issubclass(model_type, Diagnosis):
        for name, field in Diagnosis.model_fields.items():
            schema["properties"][field.alias or name]["description"] = field.description
    return _convert_to_structural(schema, schema.pop("$defs", {}))


def _convert_to_structural(schema: Schema, definitions: Schema) -> Schema:
    """Return `schema` with references to `definitions` inlined and null unions removed."""
    schema = dict(schema)
    if "anyOf" in schema:
        (non_null_option,) = (
            option for option in schema.pop("anyOf") if option != {"type": "null"}
        )
        schema = {**non_null_option, **schema}
    if "$ref" in schema:
        schema = {**definitions[schema.pop("$ref").rpartition("/")[2]], **schema}
    if "items" in schema:
        schema["items"] = _convert_to_structural(schema["items"], definitions)
    if "properties" in schema:
        schema["properties"] = {
            name: _convert_to_structural(field, definitions)
            for name, field in schema["properties"].items()
        }
    if isinstance(value_schema := schema.pop("additionalProperties", None), dict):
        schema["additionalProperties"] = _convert_to_structural(value_schema, definitions)
    omitted_keywords = ("title", "default")
    return {
        key: schema[key]
        for key in sorted(schema, key=_get_keyword_order)
        if key not in omitted_keywords
    }


def _get_keyword_order(key: str) -> tuple[bool, bool, str]:
    """Sort key for schema keywords: `description`, `type`, then alphabetical order."""
    return key != "description", key != "type", key
