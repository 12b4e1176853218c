"""Maps each kind of Chaos Mesh object to a real fault."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable
from typing import Any

import kubernetes

from lab.cluster import ROOT, run_command

PAUSE_IMAGE = "localhost/pause:lab"
MAX_FAULT_SECONDS = 3600  # bounds a fault if the fake controller is killed

Undo = Callable[[], object]


def inject_fault(body: dict[str, Any], namespace: str, pod: str) -> Undo:
    """Inject the fault that `body` specifies into `pod`, and return a callback that reverts it.

    Blocks until the fault is active. Raises RuntimeError if it cannot be injected.
    """
    kubectl = ("kubectl", "--namespace", namespace)
    match body["kind"], body["spec"]:
        case "StressChaos", {"stressors": {"cpu": cpu}}:
            return _start_fault_script(namespace, pod, "cpu", cpu["workers"], cpu.get("load", 100))
        case "StressChaos", {"stressors": {"memory": {"size": size}}}:
            return _start_fault_script(
                namespace, pod, "memory", size.removesuffix("B").removesuffix("i")
            )
        case "NetworkChaos", {"action": "delay", "delay": delay}:
            durations = (delay["latency"], delay.get("jitter", "0ms"))
            return _start_fault_script(
                namespace, pod, "delay", *map(_parse_milliseconds, durations)
            )
        case "NetworkChaos", {"action": "loss" | "corrupt" as action} as spec:
            return _start_fault_script(namespace, pod, action, spec[action][action])
        case "HTTPChaos", {"port": port} as spec if arguments := _get_http_action(spec):
            return _start_fault_script(
                namespace, pod, "http", port, spec.get("path", "*"), *arguments
            )
        case "DNSChaos", {"action": "error"} as spec if not spec.get("patterns"):
            return _start_fault_script(namespace, pod, "dns")
        case "PodChaos", {"action": "container-kill"}:
            return _start_fault_script(namespace, pod, "kill")
        case "PodChaos", {"action": "pod-kill"}:
            run_command(*kubectl, "delete", "pod", pod, "--grace-period=0", "--force")
            return lambda: None
        case "PodChaos", {"action": "pod-failure"}:
            output_flag = '-o=jsonpath={range .spec.containers[*]}{.name}={.image}{" "}{end}'
            images = run_command(*kubectl, "get", "pod", pod, output_flag).split()
            run_command(*kubectl, "set", "image", f"pod/{pod}", f"*={PAUSE_IMAGE}")
            return lambda: run_command(*kubectl, "set", "image", f"pod/{pod}", *images)
    raise RuntimeError("the fake Chaos Mesh controller does not support this experiment")


def _get_http_action(spec: dict[str, Any]) -> tuple[object, ...]:
    """Return the action's arguments for http_proxy.py, or none if it is not supported."""
    match spec:
        case {"abort": True}:
            return ("abort",)
        case {"delay": delay}:
            return "delay", _parse_milliseconds(delay)
        case {"target": "Response", "replace": {"code": code}}:
            return "status", code
    return ()


def _parse_milliseconds(duration: str) -> float:
    return float(1000 * kubernetes.utils.parse_duration(duration).total_seconds())


def _start_fault_script(namespace: str, pod: str, *fault: object) -> Undo:
    process = subprocess.Popen(
        [str(argument) for argument in (ROOT / "lab" / "fault.sh", pod, MAX_FAULT_SECONDS, *fault)],
        env={**os.environ, "NS": namespace},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    assert process.stdout

    def revert_fault() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.communicate()  # EOF arrives when the whole process group has exited

    if (first_line := process.stdout.readline().strip()) != "applied":
        revert_fault()
        raise RuntimeError(first_line)
    return revert_fault
