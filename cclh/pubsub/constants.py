"""The default seed, file names and feature columns. Imports nothing, so the CLI starts quickly."""

# The seed of the reference executor.
DEFAULT_SEED = 24

# The names of a run's CSV files.
EDGE_FILE, FEATURE_PREFIX, LABEL_PREFIX = "edge_index.csv", "node_feature", "fault_label"

# Column indices of a node's features, in CSV order.
FEATURE_COUNT = 9
(
    SUBSCRIPTION_COUNT,
    PUBLICATION_COUNT,
    LOOP_PERIOD,
    LAST_EVENT_TIME,
    LAST_EVENT_KIND,
    LAST_CALLBACK_KIND,
    LOOP_COUNT,
    RECEIVED_COUNT,
    PUBLISHED_COUNT,
) = range(FEATURE_COUNT)

# Values of the LAST_EVENT_KIND and LAST_CALLBACK_KIND columns.
LOOP_EVENT, DELIVERY_EVENT = 2, 3
NOMINAL_CALLBACK, INVALID_CALLBACK = 2, 3
