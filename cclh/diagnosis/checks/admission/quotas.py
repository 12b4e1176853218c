"""Compares a demand with the ResourceQuotas of a namespace."""

from collections.abc import Iterator, Mapping

from cclh.snapshot.objects.index import ObjectIndex, get_key
from cclh.utils.quantities import format_quantity, parse_quantity

# Absorbs the rounding error of sums such as 0.1 + 0.2.
_TOLERANCE = 1e-9


def list_quota_limits(index: ObjectIndex, namespace: str) -> Iterator[tuple[str, str, str, str]]:
    """Yield the quota name, resource, used quantity and hard limit of each unscoped limit."""
    for quota in index.list_objects("ResourceQuota"):
        spec, status = quota.get("spec", {}), quota.get("status", {})
        if get_key(quota)[0] == namespace and not (spec.get("scopes") or spec.get("scopeSelector")):
            for resource, limit in (status.get("hard") or spec.get("hard", {})).items():
                yield get_key(quota)[1], resource, status.get("used", {}).get(resource, "0"), limit


def find_exceeded_quota(
    index: ObjectIndex, namespace: str, demand: Mapping[str, float]
) -> tuple[str, str] | None:
    """Return the name of a quota that cannot admit `demand`, and the conflicting values."""
    for name, resource, used, limit in list_quota_limits(index, namespace):
        requested = demand.get(resource)
        if requested and parse_quantity(used) + requested > parse_quantity(limit) + _TOLERANCE:
            quantity = format_quantity(requested, resource)
            return name, f"{resource}: {quantity} requested, {used} of {limit} used"
    return None
