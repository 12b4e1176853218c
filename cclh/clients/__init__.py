"""Clients for HTTP backends, the Kubernetes API server and the operator."""
