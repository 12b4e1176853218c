"""Limits the number of external dependencies in a snapshot."""

import polars as pl

from cclh.api.enums import TableName
from cclh.collectors.inventory.name_index import Inventory
from cclh.snapshot import tables

# Limits the candidates that an application such as a crawler adds by calling thousands of hosts. A
# guess.
MAX_EXTERNAL_PEERS = 50


def limit_external_peers(
    snapshot_tables: dict[str, pl.DataFrame], inventory: Inventory
) -> list[str]:
    """Return the MAX_EXTERNAL_PEERS external peers that have the most rows.

    Modifies `snapshot_tables`: metric rows of the other external peers are dropped, and spans to
    them get a null peer.
    """
    peer = pl.col("peer")
    ranked_peers = (
        pl.concat(
            snapshot_tables[name].select("peer") for name in (TableName.METRICS, TableName.SPANS)
        )
        .filter(~peer.is_in([*inventory.pods_by_owner, tables.ANY_PEER]))
        .group_by("peer")
        .len()
        .sort("len", "peer", descending=[True, False])["peer"]
        .to_list()
    )
    if excess_peers := ranked_peers[MAX_EXTERNAL_PEERS:]:
        snapshot_tables[TableName.METRICS] = snapshot_tables[TableName.METRICS].remove(
            peer.is_in(excess_peers)
        )
        snapshot_tables[TableName.SPANS] = snapshot_tables[TableName.SPANS].with_columns(
            pl.when(~peer.is_in(excess_peers)).then(peer)
        )
    return ranked_peers[:MAX_EXTERNAL_PEERS]
