"""Lists the Kubernetes objects of a collection, and selects those that its snapshot stores."""
