"""Builds the URL paths of Kubernetes resources, and validates the namespace names in them."""

from urllib.parse import quote

from cclh.api.meta import NAMESPACE_PATTERN
from cclh.errors import InputError


def build_resource_path(api_version: str, plural: str, namespace: str | None, *parts: str) -> str:
    """Return the path of the resource `plural` in `namespace`, or cluster-wide if that is empty.

    `parts` are an object's name and its subresource. Each segment is percent-encoded, except for
    the colon that the service proxy puts between a name and a port.
    """
    segments = [*(("namespaces", namespace) if namespace else ()), plural, *parts]
    root = "apis" if "/" in api_version else "api"
    return f"/{root}/{api_version}/{'/'.join(quote(segment, safe=':') for segment in segments)}"


def validate_namespace(name: str) -> None:
    """Raise `InputError` unless `name` is a valid namespace name (an RFC 1123 label)."""
    if not NAMESPACE_PATTERN.fullmatch(name):
        raise InputError(f"{name!r} is not the name of a namespace")
