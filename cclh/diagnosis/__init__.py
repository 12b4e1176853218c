"""From a snapshot and a model to a verdict with evidence."""
