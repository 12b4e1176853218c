"""The Drain log parser with an inverted index, which avoids quadratic time in the template count.

Drain compares a line with every cluster that has the same token count and first token. Structured
log lines all start alike, so thousands of log statements would be compared pairwise.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence

from drain3.drain import Drain, LogCluster, Node

# A guess: comparing with this many clusters is faster than an index lookup.
_MAX_LINEAR_SCAN_CLUSTERS = 8


class IndexedDrain(Drain):  # type: ignore[misc]
    """Gives the same clusters as `Drain`, but skips those that cannot be similar enough.

    A set of clusters is represented as an integer bitset, indexed by cluster ID.
    """

    def __init__(self, sim_th: float) -> None:
        super().__init__(sim_th=sim_th)
        self._clusters_by_length: dict[int, int] = defaultdict(int)
        # By (token count, position, token). An entry remains when its token becomes a wildcard.
        self._clusters_by_token: dict[tuple[int, int, str], int] = defaultdict(int)

    def add_seq_to_prefix_tree(self, root_node: Node, cluster: LogCluster) -> None:
        """Add `cluster` to Drain's prefix tree and to the index."""
        tokens = cluster.log_template_tokens
        length_node = root_node.key_to_child_node.get(str(len(tokens)))
        if tokens and length_node and (leaf := length_node.key_to_child_node.get(tokens[0])):
            # Drain would scan the leaf for evicted clusters, but eviction is disabled here.
            leaf.cluster_ids.append(cluster.cluster_id)
        else:
            super().add_seq_to_prefix_tree(root_node, cluster)
        self._clusters_by_length[len(tokens)] |= 1 << cluster.cluster_id
        for position, token in enumerate(tokens):
            self._clusters_by_token[len(tokens), position, token] |= 1 << cluster.cluster_id

    def fast_match(
        self, cluster_ids: Sequence[int], tokens: list[str], sim_th: float, include_params: bool
    ) -> LogCluster | None:
        """Return the best match for `tokens` among the sorted `cluster_ids`, as Drain does."""
        if len(cluster_ids) > _MAX_LINEAR_SCAN_CLUSTERS and not include_params:
            candidates = _iterate_set_bits(self._find_candidates(tokens, sim_th))
            cluster_ids = [
                candidate for candidate in candidates if _is_in_sorted(candidate, cluster_ids)
            ]
        return super().fast_match(cluster_ids, tokens, sim_th, include_params)

    def _find_candidates(self, tokens: list[str], min_similarity: float) -> int:
        """Return the bitset of the clusters that may match `min_similarity` of the `tokens`."""
        length = len(tokens)
        max_mismatches = sum(matches / length >= min_similarity for matches in range(length))
        # `bitsets[k]` holds the clusters with at most k mismatches so far.
        bitsets = [self._clusters_by_length[length]] * (max_mismatches + 1)
        for position, token in enumerate(tokens):
            matching = self._clusters_by_token.get((length, position, token), 0)
            if bitsets[-1] & matching == bitsets[-1]:
                continue
            bitsets = [
                current & matching | with_fewer_mismatches
                for current, with_fewer_mismatches in zip(bitsets, [0, *bitsets], strict=False)
            ]
            if not bitsets[-1]:
                break
        return bitsets[-1]


def _iterate_set_bits(bitset: int) -> Iterator[int]:
    while bitset:
        lowest_bit = bitset & -bitset
        yield lowest_bit.bit_length() - 1
        bitset ^= lowest_bit


def _is_in_sorted(value: int, sorted_values: Sequence[int]) -> bool:
    index = bisect.bisect_left(sorted_values, value)
    return index < len(sorted_values) and sorted_values[index] == value
