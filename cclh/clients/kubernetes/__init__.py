"""Access to the Kubernetes API server.

There are two transports. `reader` serves collectors through an `HttpSession`, with its deadline and
size limits. `resource_client` serves controllers, and adds writes and credential reloading. Both
use `paths` and `pagination`, and raise `errors.ApiError`. `user_client` combines them for
long-running programs that act with a user's kubeconfig.
"""
