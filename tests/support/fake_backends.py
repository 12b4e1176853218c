"""Fakes of Prometheus and of a cluster that proxies to backends, and a kubeconfig for them."""

import json

from tests.support import kubernetes_objects
from tests.support.kubernetes_objects import make_object, make_pod

PODS = [make_pod(f"web-{index}", "StatefulSet/web") for index in range(5)]


def handle_prometheus(call):
    """A fake Prometheus with one pod, web-0, that calls 60 external hosts."""
    query = call.params.get("query", "")
    labels = {"namespace": "shop", "pod": "web-0"}
    time = kubernetes_objects.make_time(890).timestamp()
    if call.params.get("match[]", "").startswith("container_cpu"):
        return {"data": ["container_cpu_usage_seconds_total"] * ("istio" not in call.path)}
    if "/label/" in call.path and 'pod!=""' in call.params["match[]"]:
        return {
            "data": ["http_client_request_duration_seconds_count"]
            * (",namespace=" in call.params["match[]"])
        }
    if "timestamp(container" in query:
        return {"data": {"result": [{"metric": labels, "value": [time, str(time)]}]}}
    if query.startswith("sum by"):
        hosts = (labels | {"server_address": f"{index}.example.com"} for index in range(60))
        return {"data": {"result": [{"metric": host, "values": [[time, "1"]]} for host in hosts]}}
    return kubernetes_objects.handle_empty_prometheus(call)


def make_service(name, port, namespace="monitoring"):
    return make_object(name, namespace=namespace) | {"spec": {"ports": [{"port": port}]}}


def make_cluster_handler(services, can_list_all=True):
    """Return a Kubernetes API handler that lists `services` and proxies to fake backends."""
    objects = kubernetes_objects.make_kubernetes_handler({"pods": PODS})

    def handle_request(call):
        if "/proxy/loki" in call.path:
            stream = {"stream": {}, "values": [["1", "line"]] * ("another" not in call.path)}
            return {"data": ["namespace"] if "labels" in call.path else {"result": [stream]}}
        if "/proxy/api/search" in call.path:
            return {"traces": [{"traceID": "1"}]}
        if "/proxy" in call.path:
            return (404, "") if "broken" in call.path else handle_prometheus(call)
        if call.path == "/api/v1/services" and not can_list_all:
            return 403, ""
        if call.path in ("/api/v1/services", "/api/v1/namespaces/monitoring/services"):
            return {"items": services, "metadata": {}}
        return objects(call)

    return handle_request


def write_kubeconfig(path, current, /, **servers):
    """Write a kubeconfig with one context per entry of `servers`, and return `path`."""
    path.write_text(
        json.dumps(
            {
                "current-context": current,
                "contexts": [{"name": name, "context": {"cluster": name}} for name in servers],
                "clusters": [
                    {"name": name, "cluster": {"server": server.url}}
                    for name, server in servers.items()
                ],
            }
        )
    )
    return path
