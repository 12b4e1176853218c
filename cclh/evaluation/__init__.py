"""Labeled data sets, accuracy metrics, baselines and model comparison."""
