"""Evaluates label selectors and node selector terms, with the semantics of the API server."""

from collections.abc import Iterable, Mapping

from cclh.utils.kubernetes_objects import KubernetesObject


def get_labels(item: KubernetesObject) -> Mapping[str, str]:
    """Return the labels of an object or of a pod template."""
    return item.get("metadata", {}).get("labels") or {}


def has_common_label_key(items: Iterable[KubernetesObject]) -> bool:
    """Return whether one selector, such as `app=a` or `app in (a,b)`, may have chosen `items`."""
    key_sets = [set(get_labels(item)) for item in items]
    return bool(key_sets and set.intersection(*key_sets))


def matches_selector(selector: KubernetesObject | None, labels: Mapping[str, str]) -> bool:
    """Return whether the LabelSelector `selector` matches. `{}` matches all and None nothing."""
    return (
        selector is not None
        and (selector.get("matchLabels") or {}).items() <= labels.items()
        and _matches_requirements(selector.get("matchExpressions") or (), labels)
    )


def matches_node_terms(terms: Iterable[KubernetesObject], node: KubernetesObject) -> bool:
    """Return whether `node` matches any NodeSelectorTerm of `terms`. An empty term matches none."""
    fields = {"metadata.name": node["metadata"]["name"]}
    return any(
        (term.get("matchExpressions") or term.get("matchFields"))
        and _matches_requirements(term.get("matchExpressions") or (), get_labels(node))
        and _matches_requirements(term.get("matchFields") or (), fields)
        for term in terms
    )


def format_labels(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def format_selector(selector: KubernetesObject) -> str:
    """Format a LabelSelector or a NodeSelectorTerm: `app=api,zone in (a,b)`."""
    parts = [format_labels(selector.get("matchLabels") or {})]
    for entry in (*(selector.get("matchExpressions") or ()), *(selector.get("matchFields") or ())):
        values = f" ({','.join(map(str, entry['values']))})" if entry.get("values") else ""
        parts.append(f"{entry.get('key')} {entry.get('operator', '').lower()}{values}")
    return ",".join(filter(None, parts))


def _matches_requirements(
    requirements: Iterable[KubernetesObject], labels: Mapping[str, str]
) -> bool:
    return all(_matches_value(entry, labels.get(entry.get("key", ""))) for entry in requirements)


def _matches_value(requirement: KubernetesObject, value: str | None) -> bool:
    values = requirement.get("values") or ()
    match requirement.get("operator"):
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" as operator if value is not None and values:
            try:
                difference = int(value) - int(values[0])
            except ValueError:
                return False
            return difference > 0 if operator == "Gt" else difference < 0
    return False
