"""Root cause analysis for Kubernetes: finds an incident's culprit, failure type and evidence."""
