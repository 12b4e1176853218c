"""The Kubernetes operator: resource types, handlers and HTTP endpoints."""
