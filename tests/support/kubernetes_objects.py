"""Builders for a small namespace: its inventory, its objects, and fake API handlers.

All `seconds` and `created` parameters are offsets in seconds from START.
"""

from datetime import UTC, datetime, timedelta

from cclh.clients import http_session
from cclh.collectors.core import settings
from cclh.collectors.core.request import CollectionRequest, Period
from cclh.collectors.inventory.name_index import Inventory, Pod, Service

# Ten hours ago, which is within the retention of every store.
START = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(hours=10)
PERIOD = Period(START, START + timedelta(seconds=600), START + timedelta(seconds=900))


def make_time(seconds):
    return START + timedelta(seconds=seconds)


def format_timestamp(seconds):
    return make_time(seconds).strftime("%Y-%m-%dT%H:%M:%SZ")


def make_inventory(*extra_pods, other_namespaces=()):
    pods = [
        Pod("shop", "web-1", "web", "node1", ips=("10.0.0.1",), host_ip="192.168.0.1"),
        Pod("shop", "web-2", "web", "node2", ips=("10.0.0.2",), host_ip="192.168.0.2"),
        Pod("shop", "cart-1", "cart", "node1", ips=("10.0.0.3",), aliases=("cartservice",)),
        Pod("shop", "db-0", "db", "node2", ips=("10.0.0.4", "fd00::4")),
        *extra_pods,
    ]
    services = [
        Service("shop", "basket", ("10.96.0.7",), frozenset({"cart-1"})),
        Service("shop", "db", (), frozenset({"db-0"})),
    ]
    return Inventory(CollectionRequest("shop", other_namespaces=other_namespaces), pods, services)


def make_session(url, name="Backend", **limits):
    return http_session.HttpSession(name, url, settings.Limits(**limits).timeouts)


def make_object(name, owner=None, created=-3600, **metadata):
    """Return an object in namespace shop. `owner` has the form KIND/NAME."""
    if owner:
        kind, owner = owner.split("/")
        metadata["ownerReferences"] = [{"kind": kind, "name": owner, "controller": True}]
    default_metadata = {
        "name": name,
        "namespace": "shop",
        "uid": name,
        "creationTimestamp": format_timestamp(created),
    }
    return {"metadata": default_metadata | metadata}


def make_pod(
    name, owner=None, node="node1", created=-3600, status=None, container=None, **metadata
):
    """Return a ready pod. `status` and `container` override its pod and container status."""
    running_status = {
        "name": "app",
        "restartCount": 0,
        "state": {"running": {"startedAt": format_timestamp(created)}},
    }
    return make_object(name, owner, created, **metadata) | {
        "spec": {"nodeName": node, "containers": [{"name": "app"}]},
        "status": {
            "phase": "Running",
            "startTime": format_timestamp(created),
            "conditions": [make_condition("Ready", "True", created + 2)],
            "containerStatuses": [running_status | (container or {})],
            **(status or {}),
        },
    }


def make_condition(condition_type, status, seconds):
    return {
        "type": condition_type,
        "status": status,
        "lastTransitionTime": format_timestamp(seconds),
    }


def make_replica_set(name, revision, created=-3600, history=None):
    annotations = {"deployment.kubernetes.io/revision": str(revision)}
    if history:
        annotations["deployment.kubernetes.io/revision-history"] = history
    return make_object(
        name, f"Deployment/{name.rpartition('-')[0]}", created, annotations=annotations
    )


def make_event(
    subject, reason, message, first_seconds, last_seconds=None, event_type="Normal", host=None
):
    """Return an Event about `subject`, which has the form KIND/NAME."""
    subject_kind, name = subject.split("/")
    return make_object("event") | {
        "involvedObject": {"kind": subject_kind, "name": name, "uid": name},
        "reason": reason,
        "message": message,
        "type": event_type,
        "firstTimestamp": format_timestamp(first_seconds),
        "lastTimestamp": format_timestamp(last_seconds or first_seconds),
        "source": {"host": host} if host else {},
    }


def make_kubernetes_handler(objects, logs=None):
    """Return a fake Kubernetes API handler that serves `objects` in pages of two.

    `objects` maps a resource name to its items in namespace shop, or to an HTTP error status.
    `logs` maps (pod name, value of the `previous` parameter) to the log text.
    """

    def handle_request(call):
        *_, name, resource = call.path.split("/")
        if resource == "log":
            return (logs or {}).get((name, call.params["previous"]), "")
        items = objects.get(resource, []) if name in ("shop", "v1") else []
        if isinstance(items, int):
            return items, {"kind": "Status", "message": f"{resource} is forbidden"}
        offset = int(call.params.get("continue", 0))
        list_metadata = {"continue": str(offset + 2)} if offset + 2 < len(items) else {}
        return {"items": items[offset : offset + 2], "metadata": list_metadata}

    return handle_request


def handle_empty_prometheus(call):
    result = [] if "/label/" in call.path else {"resultType": "vector", "result": []}
    return {"status": "success", "data": result}
