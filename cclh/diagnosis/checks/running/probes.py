"""Reads a container's probes and their failures."""

import re
from collections import Counter
from collections.abc import Sequence

from cclh.diagnosis.checks.state.events import Event
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.snapshot.objects.containers import Container
from cclh.utils.kubernetes_objects import KubernetesObject

# Responses which show that the server is up and the probe sends the wrong request.
_WRONG_REQUEST = re.compile(
    r"statuscode: (?:40[0-5])|malformed HTTP|HTTP response to HTTPS|does not implement"
    r"|executable file not found|unknown service"
)
_NUMBER = re.compile(r"\d{4,}")


class Probe:
    """The probe of a container. `kind` is Liveness, Readiness or Startup."""

    def __init__(self, container: Container, kind: str) -> None:
        self.container, self.kind, self.field = container, kind, f"{kind.lower()}Probe"
        self.spec: KubernetesObject = container.spec.get(self.field, {})

    @property
    def port(self) -> int | str | None:
        """The number of the probed port, its name if that is undeclared, or None for a command."""
        handler = self.spec.get("httpGet") or self.spec.get("tcpSocket") or self.spec.get("grpc")
        port = (handler or {}).get("port")
        numbers = (
            entry.get("containerPort")
            for entry in self.container.spec.get("ports", ())
            if port and entry.get("name") == port
        )
        return next(numbers, port)

    @property
    def failure_seconds(self) -> float:
        """The time from the container's start until a probe that always fails gives up."""
        attempt_seconds = self.spec.get("periodSeconds", 10) * self.spec.get("failureThreshold", 3)
        return float(self.spec.get("initialDelaySeconds", 0) + attempt_seconds)

    def describe_request(self) -> str:
        if "httpGet" in self.spec:
            return f"GET {self.spec['httpGet'].get('path', '/')} on port {self.port}"
        if self.port:
            return f"{'gRPC' if 'grpc' in self.spec else 'TCP'} on port {self.port}"
        return "a command"

    def list_failures(self, pod: FailingPod) -> list[Event]:
        """Return the Events of this probe's failures, newest first."""
        return [
            event
            for event in pod.events
            if event.reason == "Unhealthy"
            and event.message.startswith(self.kind)
            and event.is_about(self.container.name)
        ]

    def describe_port_conflict(self) -> str:
        """Return a clause if the probed port is none that the container is known to serve."""
        ports = {entry.get("containerPort") for entry in self.container.spec.get("ports", ())}
        if not self.port or not ports or self.port in ports:
            return ""
        return f", but the container declares port {', '.join(sorted(map(str, ports)))}"


def find_usual_failure(failures: Sequence[Event]) -> str | None:
    """Return the most frequent message of `failures`, ignoring ephemeral port numbers."""
    counts: Counter[str] = Counter()
    messages: dict[str, str] = {}
    for event in failures:
        key = _NUMBER.sub("", event.message)
        counts[key] += event.repeat_count
        messages.setdefault(key, event.message)
    return messages[counts.most_common(1)[0][0]] if counts else None


def is_wrong_request(message: str | None) -> bool:
    return bool(message and _WRONG_REQUEST.search(message))


def suggest_probe_fix(pod: FailingPod, probe: Probe, message: str | None) -> str:
    location = f"{probe.field} of container {probe.container.name} in {pod.workload.title}"
    if is_wrong_request(message):
        return f"Correct the path or protocol in the {location}."
    if probe.describe_port_conflict():
        return f"Correct the port in the {location}."
    if message and "statuscode: 5" in message:
        return f"Read the log of container {probe.container.name} for why its health check fails."
    return f"Check that the container responds in time, or allow more time in the {location}."
