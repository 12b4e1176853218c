"""MissingSecret and MissingConfigMap: a pod refers to an object or a key that does not exist."""

import re
from collections.abc import Sequence

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.start.config_references import (
    ConfigReference,
    list_env_references,
    list_volume_references,
)
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.diagnosis.checks.state.times import GRACE_SECONDS

_MISSING_OBJECT = re.compile(r'\b(secret|configmap)s? "([^"]+)" not found')
_MISSING_ENV_KEY = re.compile(r"couldn't find key (\S+) in (Secret|ConfigMap) [^/\s]+/(\S+)")
_MISSING_VOLUME_KEY = re.compile(r"references non-existent (secret|config) key: (\S+)")
# Every pod mounts this ConfigMap, which a controller maintains.
_ROOT_CERTIFICATE = "kube-root-ca.crt"


def check_missing_config(pod: FailingPod) -> Finding | None:
    # Manifests that are applied together may create a pod just before its Secret.
    if pod.age < GRACE_SECONDS:
        return None
    for container in pod.containers:
        if container.waiting_reason == "CreateContainerConfigError":
            references = list(list_env_references(container.spec))
            messages = pod.list_start_errors(container)
            if finding := _check_references(pod, references, messages, container.name or None):
                return finding
            secret = next((entry for entry in references if entry.kind == "Secret"), None)
            if secret and not messages:  # Secrets are never read, so they remain by elimination
                return _report_reference(pod, secret, None, container.name, confidence=0.6)
    if pod.is_creating:
        messages = [event.message for event in pod.setup_failures]
        return _check_references(pod, list(list_volume_references(pod.spec)), messages, None)
    return None


def _check_references(
    pod: FailingPod,
    references: Sequence[ConfigReference],
    messages: Sequence[str],
    container: str | None,
) -> Finding | None:
    for message in messages:
        if reference := _parse_error(message, references):
            return _report_reference(pod, reference, message, container)
    namespace = pod.workload.namespace
    for reference in references:
        if reference.kind != "ConfigMap" or reference.name == _ROOT_CERTIFICATE:
            continue
        if pod.index.is_missing("ConfigMap", namespace, reference.name):
            return _report_reference(pod, reference._replace(key=None), None, container)
        item = pod.index.get_object("ConfigMap", namespace, reference.name)
        if item and reference.key:
            keys = {*item.get("data", ()), *item.get("binaryData", ())}
            if reference.key not in keys:
                return _report_reference(pod, reference, None, container)
    return None


def _parse_error(message: str, references: Sequence[ConfigReference]) -> ConfigReference | None:
    """Return the reference that the kubelet's `message` says is unresolved."""
    if match := _MISSING_OBJECT.search(message):
        kind, name, key = match[1], match[2], None
    elif match := _MISSING_ENV_KEY.search(message):
        key, kind, name = match.groups()
    elif match := _MISSING_VOLUME_KEY.search(message):
        kind, name, key = match[1], None, match[2]
    else:
        return None
    kind = "Secret" if kind.lower() == "secret" else "ConfigMap"
    for reference in references:
        if (
            reference.kind == kind
            and name in (None, reference.name)
            and key in (None, reference.key)
        ):
            return reference._replace(key=key)
    return ConfigReference(kind, name, key) if name else None


def _report_reference(
    pod: FailingPod,
    reference: ConfigReference,
    message: str | None,
    container: str | None,
    confidence: float = 1.0,
) -> Finding:
    kind, name, key, field = reference
    if confidence < 1:
        explanation, action = f"{kind} {name} is missing or incomplete", f"Check the {kind}"
    elif key:
        explanation, action = f'{kind} {name} has no key "{key}"', f"Add the key to the {kind}"
    else:
        explanation, action = f"{kind} {name} does not exist", f"Create the {kind}"
    return pod.create_finding(
        CauseReason.MISSING_SECRET if kind == "Secret" else CauseReason.MISSING_CONFIG_MAP,
        message=message or explanation,
        explanation=explanation,
        next_step=f"{action}, or correct {field} in {pod.workload.title}.",
        command=pod.format_command(
            *(("describe", kind.lower(), name) if key else ("get", f"{kind.lower()}s"))
        ),
        cause_object=pod.create_reference(kind, name),
        container=container,
        confidence=confidence,
    )
