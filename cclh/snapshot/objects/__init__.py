"""The Kubernetes objects of a snapshot: their stored form, and an index of their relations."""
