"""The hypergraph of a snapshot: culprit candidates as vertices, dependencies as hyperedges."""
