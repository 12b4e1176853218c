"""The types that say why a suspect failed, what changed before that, and what users experience."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from cclh.api.enums import MetricFamily
from cclh.utils.schema import ApiModel

# Derived: a namespace, a slash and an object name.
MAX_ENTITY_LENGTH = 320


class CauseReason(StrEnum):
    # Admission
    QUOTA_EXCEEDED = "QuotaExceeded"
    MISSING_SERVICE_ACCOUNT = "MissingServiceAccount"
    ADMISSION_DENIED = "AdmissionDenied"
    # Scheduling
    INSUFFICIENT_CPU = "InsufficientCPU"
    INSUFFICIENT_MEMORY = "InsufficientMemory"
    INSUFFICIENT_RESOURCE = "InsufficientResource"
    NODE_SELECTOR_MISMATCH = "NodeSelectorMismatch"
    NODE_AFFINITY_MISMATCH = "NodeAffinityMismatch"
    UNTOLERATED_TAINT = "UntoleratedTaint"
    NODES_CORDONED = "NodesCordoned"
    POD_AFFINITY_CONFLICT = "PodAffinityConflict"
    SCHEDULER_UNAVAILABLE = "SchedulerUnavailable"
    # Storage
    STORAGE_CLASS_NOT_FOUND = "StorageClassNotFound"
    NO_MATCHING_VOLUME = "NoMatchingVolume"
    VOLUME_MOUNT_FAILED = "VolumeMountFailed"
    VOLUME_PERMISSION_DENIED = "VolumePermissionDenied"
    VOLUME_FULL = "VolumeFull"
    # Start
    IMAGE_NOT_FOUND = "ImageNotFound"
    IMAGE_PULL_UNAUTHORIZED = "ImagePullUnauthorized"
    REGISTRY_UNREACHABLE = "RegistryUnreachable"
    MISSING_SECRET = "MissingSecret"
    MISSING_CONFIG_MAP = "MissingConfigMap"
    INIT_CONTAINER_FAILED = "InitContainerFailed"
    PORT_CONFLICT = "PortConflict"
    CONTAINER_CRASHED = "ContainerCrashed"
    # Running
    OOM_KILLED = "OOMKilled"
    CPU_THROTTLED = "CPUThrottled"
    EVICTED = "Evicted"
    LIVENESS_PROBE_FAILED = "LivenessProbeFailed"
    READINESS_PROBE_FAILED = "ReadinessProbeFailed"
    STARTUP_PROBE_FAILED = "StartupProbeFailed"
    SCALED_TO_ZERO = "ScaledToZero"
    AUTOSCALER_AT_LIMIT = "AutoscalerAtLimit"
    JOB_FAILED = "JobFailed"
    # Routing
    SERVICE_SELECTOR_MISMATCH = "ServiceSelectorMismatch"
    SERVICE_PORT_MISMATCH = "ServicePortMismatch"
    SERVICE_PROTOCOL_MISMATCH = "ServiceProtocolMismatch"
    ROUTE_BACKEND_MISSING = "RouteBackendMissing"
    NETWORK_POLICY_BLOCKED = "NetworkPolicyBlocked"
    DNS_FAILURE = "DNSFailure"
    WRONG_ADDRESS = "WrongAddress"
    # Dependency
    AUTHENTICATION_FAILED = "AuthenticationFailed"
    PERMISSION_DENIED = "PermissionDenied"
    CERTIFICATE_INVALID = "CertificateInvalid"
    RATE_LIMITED = "RateLimited"
    CONNECTION_LIMIT_REACHED = "ConnectionLimitReached"
    DEPENDENCY_READ_ONLY = "DependencyReadOnly"
    DEPENDENCY_OUT_OF_MEMORY = "DependencyOutOfMemory"
    DEPENDENCY_TIMEOUT = "DependencyTimeout"
    # Node
    KUBELET_UNAVAILABLE = "KubeletUnavailable"
    CONTAINER_RUNTIME_UNAVAILABLE = "ContainerRuntimeUnavailable"
    NODE_PRESSURE = "NodePressure"
    # Change
    CONFIG_CHANGED = "ConfigChanged"


class ObjectReference(ApiModel):
    kind: str = Field(description="The object's kind, such as Secret.")
    name: str = Field(description="The object's name.")
    namespace: str | None = Field(
        default=None, description="The object's namespace, if it differs from the diagnosed one."
    )


class Cause(ApiModel):
    reason: CauseReason = Field(description="Why the suspect fails, as a stable identifier.")
    object: ObjectReference | None = Field(
        default=None, description="The object behind the failure, such as a Secret or a quota."
    )
    container: str | None = Field(default=None, description="The container that fails.")
    message: str = Field(
        description="The error message from a log, an Event or a status. If there is none, the "
        "conflicting values."
    )
    next_step: str = Field(description="What to do next.")
    command: str | None = Field(
        default=None,
        description="A command that helps with the next step, quoted for a POSIX shell. cclh "
        "never runs it.",
    )


class Change(ApiModel):
    time: datetime | None = Field(default=None, description="When the change was made.")
    object: ObjectReference = Field(description="The object that changed.")
    field: str = Field(description="The field that changed, such as containers[api].image.")
    before: str | None = Field(
        default=None,
        description="The earlier value, or (unset) if the field was absent. Omitted if it is not "
        "on record.",
    )
    after: str | None = Field(
        default=None,
        description="The new value, or (unset) if the field was removed. Omitted if it is not on "
        "record.",
    )
    manager: str | None = Field(
        default=None, description="The field manager that made the change, such as kubectl-set."
    )


class IncidentSymptom(ApiModel):
    entity: str = Field(
        min_length=1,
        max_length=MAX_ENTITY_LENGTH,
        description="The workload, Service, pod or node whose requests fail or are slow.",
    )
    family: Literal[MetricFamily.ERRORS, MetricFamily.LATENCY] | None = Field(
        default=None, description="Whether its requests fail or are slow."
    )
