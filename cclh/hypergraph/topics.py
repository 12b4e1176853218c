"""The producers and consumers of each message topic, derived from spans of those two kinds."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cclh.hypergraph.span_tree import SpanTree
from cclh.hypergraph.vertices import Vertices
from cclh.utils import arrays
from cclh.utils.arrays import Bools, Ints

# OpenTelemetry names a messaging span "{topic} {verb}" or, since version 1.26, "{verb} {topic}".
_VERBS = "publish|send|create|produce|process|receive|deliver|consume|poll|settle"
_VERB_PATTERN = rf"(?i)^(?:{_VERBS})(?:\s+|$)|\s+(?:{_VERBS})$"
# Guesses. They exclude reply queues, which get a new name for each message.
MAX_TOPICS = 2000
_MIN_MESSAGES_PER_TOPIC = 5


@dataclass(frozen=True)
class Topics:
    """Topic memberships and their messages. A membership is a distinct (topic, instance, role)."""

    names: list[str]
    # One element per membership.
    topic: Ints  # an index into `names`
    vertex: Ints
    is_producer: Bools
    # One element per producer or consumer span.
    message_membership: Ints
    message_times: pl.Series
    # One element per server span. The request rate can explain a change in a producer's output.
    request_vertex: Ints
    request_times: pl.Series

    def find_workload_pairs(self, vertices: Vertices) -> Ints:
        """Return the distinct (producer, consumer) workload vertices, as `[2, pair_count]`."""
        rows = pl.DataFrame({"topic": self.topic, "group": vertices.group[self.vertex]})
        producers, consumers = (
            rows.filter(role).unique() for role in (self.is_producer, ~self.is_producer)
        )
        pairs = producers.join(consumers, on="topic").select("group", "group_right").unique()
        return pairs.filter(pl.col("group") != pl.col("group_right")).sort(pl.all()).to_numpy().T


def find_topics(tree: SpanTree) -> Topics | None:
    """Return the topics in `tree`, or None if no topic has enough producer or consumer spans."""
    spans, vertex = tree.spans, tree.owner
    is_producer, is_consumer = tree.is_kind("producer"), tree.is_kind("consumer")
    rows = np.flatnonzero(is_producer | is_consumer)
    if not len(rows):
        return None
    # A consumer's queue may not be named after the topic, so prefer the parent span's name.
    parent = tree.parent[rows]
    name_rows = np.where(is_consumer[rows] & (parent >= 0) & is_producer[parent], parent, rows)
    topic, names = arrays.factorize_strings(
        _extract_topic_names(spans.select("topic", "operation", "peer")[name_rows])
    )
    message_counts, frequent = np.bincount(topic), arrays.select_most_frequent(topic, MAX_TOPICS)
    frequent = frequent[message_counts[frequent] >= _MIN_MESSAGES_PER_TOPIC]
    is_selected = np.isin(topic, frequent) & (vertex[rows] >= 0)
    if not is_selected.any():
        return None
    rows, topic = rows[is_selected], topic[is_selected]
    membership, first_rows = arrays.factorize_rows(topic, vertex[rows], is_producer[rows] * 1)
    request_rows = np.flatnonzero(tree.is_kind("server") & (vertex >= 0))
    return Topics(
        names=names,
        topic=topic[first_rows],
        vertex=vertex[rows[first_rows]],
        is_producer=is_producer[rows[first_rows]],
        message_membership=membership,
        message_times=spans["time"][rows],
        request_vertex=vertex[request_rows],
        request_times=spans["time"][request_rows],
    )


def _extract_topic_names(spans: pl.DataFrame) -> pl.Series:
    """Return the first non-null of each span's topic, operation without its verb, and peer."""
    codes, operations = arrays.factorize_strings(spans["operation"])
    names = pl.Series(operations, dtype=pl.String).str.replace(_VERB_PATTERN, "").replace("", None)
    return spans["topic"].fill_null(names.gather(codes)).fill_null(spans["peer"]).fill_null("")
