"""The storage key prefixes of a namespace's data sets of labeled cases."""

INCIDENTS = "incidents"  # Incidents that have spec.confirmed.
OBSERVED = "observed"  # Chaos experiments that were started outside any campaign.


def get_dataset_prefix(namespace: str, name: str) -> str:
    """Return the key prefix of the data set `name`: INCIDENTS, OBSERVED or a campaign's name."""
    builtin_prefixes = {INCIDENTS: namespace, OBSERVED: f"{namespace}/{OBSERVED}"}
    return builtin_prefixes.get(name, f"{namespace}/campaigns/{name}")
