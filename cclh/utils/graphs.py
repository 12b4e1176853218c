"""Graph traversal for code that the operator always loads. Importing networkx takes 10 MiB."""

from collections.abc import Mapping


def find_reachable(sources: set[str], edges: Mapping[str, set[str]]) -> set[str]:
    """Return `sources` and the vertices that they reach. `edges` has each vertex's successors."""
    reachable, frontier = set(sources), sources
    while frontier:
        frontier = set().union(*(edges.get(name, ()) for name in frontier)) - reachable
        reachable |= frontier
    return reachable
