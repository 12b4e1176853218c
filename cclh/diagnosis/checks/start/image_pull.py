"""ImageNotFound, ImagePullUnauthorized and RegistryUnreachable: an image cannot be pulled."""

import re

from cclh.api.causes import CauseReason
from cclh.api.findings import Finding
from cclh.diagnosis.checks.reporting import format_edit_command
from cclh.diagnosis.checks.state.events import find_event
from cclh.diagnosis.checks.state.failing_pod import FailingPod
from cclh.snapshot.objects.containers import Container, list_container_specs

_PULL_REASONS = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError")
_NAME_REASONS = ("InvalidImageName", "ErrImageNeverPull")
# The errors of containerd, CRI-O and Docker. The first pattern that matches gives the reason.
_ERROR_PATTERNS = (
    (CauseReason.IMAGE_PULL_UNAUTHORIZED, re.compile(r"no basic auth|token has expired")),
    # Docker Hub responds alike for a private repository and for one that does not exist.
    (None, re.compile(r"does not exist or may require|access to the resource is denied")),
    (
        CauseReason.IMAGE_NOT_FOUND,
        re.compile(
            r"not ?found|manifest.unknown|name.unknown|no match for platform|no matching manifest"
            r"|no image found|invalid reference|image name|pull policy of never"
        ),
    ),
    (
        CauseReason.IMAGE_PULL_UNAUTHORIZED,
        re.compile(r"unauthorized|forbidden|denied|authentication required|invalid username"),
    ),
    (
        CauseReason.REGISTRY_UNREACHABLE,
        re.compile(
            r"dial tcp|no such host|timeout|deadline ?exceeded|connection re|x509|tls:|\beof\b"
            r"|too ?many ?requests|service unavailable|bad gateway|internal server error"
            r"|failed to do request|pinging"
        ),
    ),
)
# Image references, host names and URLs, whose words must not be taken for the error's.
_QUOTED_OR_PATH = re.compile(r'"[^"]*"|lookup \S+|(?<!\S)[^\s/]*+/\S*')
_KUBELET_THROTTLING = "pull QPS exceeded"


def check_image_pull(pod: FailingPod) -> Finding | None:
    for container in pod.containers:
        if container.waiting_reason in _PULL_REASONS + _NAME_REASONS:
            messages = pod.list_start_errors(container)
            reason, message, confidence = _classify_failure(pod, container, messages)
            if confidence > 0.5 or not any(_KUBELET_THROTTLING in text for text in messages):
                return _report_failure(pod, container, reason, message, confidence)
    return None


def _classify_failure(
    pod: FailingPod, container: Container, messages: list[str]
) -> tuple[CauseReason, str, float]:
    """Return the reason, the message that shows it, and the confidence."""
    image = container.spec.get("image", "")
    # An Event without a field path may be about the image of another container.
    for message in sorted(messages, key=lambda message: image not in message):
        text = _QUOTED_OR_PATH.sub("", message).lower()
        for reason, pattern in _ERROR_PATTERNS:
            if pattern.search(text):
                if reason is None:
                    return (
                        _infer_reason(pod, image, CauseReason.IMAGE_PULL_UNAUTHORIZED),
                        message,
                        0.7,
                    )
                return reason, message, 1.0
    message = max(messages, key=len, default=f"{container.waiting_reason}: {image}")
    if container.waiting_reason in _NAME_REASONS:
        return CauseReason.IMAGE_NOT_FOUND, message, 1.0
    return _infer_reason(pod, image, CauseReason.IMAGE_NOT_FOUND), message, 0.5


def _infer_reason(pod: FailingPod, image: str, default: CauseReason) -> CauseReason:
    """Tell a wrong name from missing credentials, where the registry's error does not."""
    repository = _get_repository(image)
    if "/" not in repository.removeprefix("docker.io/").removeprefix("library/"):
        return CauseReason.IMAGE_NOT_FOUND  # all of Docker Hub's official images are public
    if find_event(pod.events, "FailedToRetrieveImagePullSecret"):
        return CauseReason.IMAGE_PULL_UNAUTHORIZED
    for revision in pod.workload.children:
        spec = revision.get("spec", {}).get("template", {}).get("spec", {})
        repositories = [_get_repository(c.get("image", "")) for c in list_container_specs(spec)]
        if repositories and repository not in repositories:
            return CauseReason.IMAGE_NOT_FOUND
    return default


def _get_repository(image: str) -> str:
    path, slash, name = image.partition("@")[0].rpartition("/")
    return path + slash + name.partition(":")[0]


def _report_failure(
    pod: FailingPod, container: Container, reason: CauseReason, message: str, confidence: float
) -> Finding:
    image, title = container.spec.get("image", ""), pod.workload.title
    secrets = [entry["name"] for entry in pod.spec.get("imagePullSecrets", ()) if "name" in entry]
    secret = None
    if reason is CauseReason.IMAGE_NOT_FOUND:
        explanation = f"image {image} " + (
            "does not exist" if confidence == 1 else "cannot be pulled"
        )
        next_step = f"Correct the image of container {container.name} in {title}, or push it."
    elif reason is CauseReason.REGISTRY_UNREACHABLE:
        explanation = f"the registry of image {image} cannot be reached"
        next_step = f"Check the image's name in {title}, and that the node can reach its registry."
    elif secrets:
        secret = pod.create_reference("Secret", secrets[0])
        explanation = f"the registry denies access to image {image} with pull secret {secrets[0]}"
        next_step = f"Check that Secret {secrets[0]} exists and has valid registry credentials."
    else:
        explanation = f"the registry denies access to image {image} without credentials"
        next_step = f"Check the image's name, and add imagePullSecrets to {title}."
    return pod.create_finding(
        reason,
        message=message,
        explanation=explanation,
        next_step=next_step,
        command=format_edit_command(pod.workload),
        cause_object=secret,
        container=container.name or None,
        confidence=confidence,
    )
