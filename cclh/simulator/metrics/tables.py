"""Assembly of the metrics and history tables of a case."""

import numpy as np
import polars as pl

from cclh.api.enums import TableName
from cclh.simulator.fault_propagation import FaultPropagation
from cclh.simulator.metrics.history import build_history_table
from cclh.simulator.metrics.requests import add_request_metrics
from cclh.simulator.metrics.resources import add_node_metrics, add_pod_metrics
from cclh.simulator.metrics.sampling import MetricSampler
from cclh.simulator.metrics.system import add_system_metrics
from cclh.simulator.state import Effect


def build_metric_tables(propagation: FaultPropagation, needs_disk: bool) -> dict[str, pl.DataFrame]:
    """Return the tables by name, with `time` in seconds from the onset.

    If `needs_disk`, the pods' resource metrics include disk metrics.
    """
    state, sampler = propagation.state, MetricSampler(propagation.state)
    profile = state.profile
    scraped = propagation.exists * np.maximum(1 - propagation.effects[Effect.UNSCRAPED], 0)
    if profile.has_resources:
        add_pod_metrics(propagation, sampler, scraped, needs_disk)
    if profile.system_metric_count:
        add_system_metrics(propagation, sampler, scraped)
    if profile.has_node_vertices and profile.has_node_metrics:
        add_node_metrics(propagation, sampler)
    add_request_metrics(propagation, sampler, scraped * (1 - propagation.down))
    tables: dict[str, pl.DataFrame] = {
        TableName.METRICS: sampler.build_table(sampler.times, sampler.stack_values())
    }
    if profile.has_history and sampler.keys:
        tables[TableName.HISTORY] = build_history_table(state, sampler)
    return tables
