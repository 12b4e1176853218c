"""Builders for Services, their clients and their servers, in namespace shop."""

from tests.support.object_builders import build_log_rows, build_object, build_pod, build_workload


def build_app(name, port=None, *, env=None, age=3600, container=None, **pod_spec):
    """Return a Deployment and its ready pod. `env` is a dict."""
    fields = {
        "ports": [{"containerPort": port, "name": "http"}] if port else [],
        "env": [{"name": key, "value": value} for key, value in (env or {}).items()],
    }
    workload = build_workload(name, age=age, container=fields | (container or {}), **pod_spec)
    return [workload, build_pod(workload, age=age)]


def build_service(name, port=80, target=8080, *, selector=None, protocol="TCP", **spec):
    ports = [{"port": port, "targetPort": target, "protocol": protocol}]
    defaults = {"selector": selector or {"app": name}, "ports": ports}
    return build_object("Service", name, spec=defaults | spec)


def build_error_rows(pod, line):
    """Return log rows in which `pod` has logged `line` every 3 seconds for the last minute."""
    return [row for age in range(60, 0, -3) for row in build_log_rows(pod, line, age=age)]
