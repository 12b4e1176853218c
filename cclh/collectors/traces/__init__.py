"""Collects the `spans` table from Jaeger, Tempo or the OTLP receiver."""
