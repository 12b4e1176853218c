"""Collects the `logs` table from Loki or the kubelets."""
