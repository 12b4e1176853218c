"""The `cclh pubsub` commands."""
