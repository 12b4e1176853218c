"""Lists Chaos Mesh objects and parses their injection records.

Only `status.experiment.containerRecords` is read. The conditions have no timestamps, and
AllRecovered is also true before the first injection.
"""

import functools
import logging
from dataclasses import dataclass
from datetime import datetime

from cclh.api import meta
from cclh.clients.kubernetes import resource_client

# Annotation on the objects that cclh creates. Its value is the name of the RCACampaign.
CAMPAIGN_ANNOTATION = f"{meta.GROUP}/campaign"


def _make_resource_type(name: str) -> meta.ResourceType:
    return meta.ResourceType("chaos-mesh.org/v1alpha1", name, name.lower())


STRESS_CHAOS = _make_resource_type("StressChaos")
NETWORK_CHAOS = _make_resource_type("NetworkChaos")
POD_CHAOS = _make_resource_type("PodChaos")
IO_CHAOS = _make_resource_type("IOChaos")
DNS_CHAOS = _make_resource_type("DNSChaos")
HTTP_CHAOS = _make_resource_type("HTTPChaos")
# The operator must be permitted to list these.
_REQUIRED_TYPES = (STRESS_CHAOS, NETWORK_CHAOS, POD_CHAOS, IO_CHAOS)
_OTHER_POD_KINDS = ("TimeChaos", "JVMChaos", "KernelChaos", "BlockChaos")
# These target machines, so their records name no pod, and they may affect any namespace.
_MACHINE_KINDS = ("AWSChaos", "AzureChaos", "GCPChaos", "PhysicalMachineChaos")
# Every kind of experiment. Schedules and Workflows act by creating objects of these kinds.
RESOURCE_TYPES = (
    *_REQUIRED_TYPES,
    DNS_CHAOS,
    HTTP_CHAOS,
    *map(_make_resource_type, _OTHER_POD_KINDS + _MACHINE_KINDS),
)
# These stay in the phase Injected until their object is deleted, regardless of `duration`.
_ONE_SHOT_ACTIONS = ("pod-kill", "container-kill", "ec2-restart", "node-reset", "vm-restart")
_FAILURE_TYPE_BY_KIND = {
    "IOChaos": "disk",
    "DNSChaos": "dns",
    "TimeChaos": "clock-skew",
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InjectionRecord:
    """The injection into one pod or machine.

    If the experiment was paused and resumed, `applied_at` and `recovered_at` are those of the first
    injection.
    """

    namespace: str | None  # None for a machine
    pod: str  # empty for a machine
    applied_at: datetime | None
    recovered_at: datetime | None
    last_transition_at: datetime | None  # the latest successful Apply or Recover
    is_injected: bool
    error_message: str | None  # of the latest failed operation


@dataclass(frozen=True)
class Experiment:
    """One Chaos Mesh object, with a record for each pod that it selected."""

    resource_type: meta.ResourceType
    metadata: meta.Metadata
    failure_type: str | None  # None if it combines several faults, or its kind has no label
    is_one_shot: bool
    records: tuple[InjectionRecord, ...]

    @property
    def campaign(self) -> meta.NamespacedName | None:
        """The RCACampaign that created the object, or None for an external experiment."""
        name = self.metadata.annotations.get(CAMPAIGN_ANNOTATION)
        return meta.NamespacedName(self.metadata.namespace, name) if name else None

    def get_active_interval(
        self, namespace: str | None, now: datetime
    ) -> tuple[datetime, datetime] | None:
        """Return (start, end) of the injections into `namespace`, or into any if it is None.

        The end is `now` while a fault is active. Returns None if nothing was injected there.
        """
        times = [
            time
            for record in self.records
            if namespace is None or record.namespace in (None, namespace)
            for time in (
                record.applied_at,
                record.last_transition_at,
                now if self._is_active(record) else None,
            )
            if time
        ]
        return (min(times), max(times)) if times else None

    def _is_active(self, record: InjectionRecord) -> bool:
        return record.is_injected and not self.is_one_shot


def list_experiments(api: resource_client.ApiClient, namespace: str | None) -> list[Experiment]:
    """Return the experiments of all RESOURCE_TYPES in `namespace`, or cluster-wide for None.

    Skips kinds whose CRD is not installed, and forbidden kinds other than _REQUIRED_TYPES.
    """
    experiments = []
    for resource_type in RESOURCE_TYPES:
        try:
            bodies = resource_client.ResourceClient(api, resource_type).list_objects(namespace)
            experiments += [_parse_experiment(resource_type, body) for body in bodies]
        except resource_client.ApiError as error:
            if error.status == 403 and resource_type not in _REQUIRED_TYPES:
                _log_forbidden_kind(resource_type.name)
            elif error.status != 404:
                raise
    return experiments


@functools.cache  # once per kind
def _log_forbidden_kind(kind: str) -> None:
    logger.warning("listing %s is forbidden, so its experiments are not detected", kind)


def _parse_experiment(resource_type: meta.ResourceType, body: resource_client.Body) -> Experiment:
    raw_records = body.get("status", {}).get("experiment", {}).get("containerRecords") or ()
    # Records with the selectorKey ".Target" are peers whose traffic with the pod is affected.
    records = tuple(
        _parse_record(resource_type, record)
        for record in raw_records
        if record["selectorKey"] == "."
    )
    metadata = meta.Metadata.model_validate(body["metadata"])
    spec = body.get("spec", {})
    failure_type = _get_failure_type(resource_type, spec)
    is_one_shot = spec.get("action") in _ONE_SHOT_ACTIONS
    return Experiment(resource_type, metadata, failure_type, is_one_shot, records)


def _parse_record(
    resource_type: meta.ResourceType, record: resource_client.Body
) -> InjectionRecord:
    events = record.get("events") or ()

    def list_success_times(*operations: str) -> list[datetime]:
        return [
            datetime.fromisoformat(event["timestamp"])
            for event in events
            if event["type"] == "Succeeded" and event["operation"] in operations
        ]

    is_machine = resource_type.name in _MACHINE_KINDS
    namespace, _, pod_and_container = record["id"].partition("/")
    error_messages = [event.get("message", "") for event in events if event["type"] == "Failed"]
    return InjectionRecord(
        namespace=None if is_machine else namespace,
        pod="" if is_machine else pod_and_container.partition("/")[0],
        applied_at=min(list_success_times("Apply"), default=None),
        recovered_at=min(list_success_times("Recover"), default=None),
        last_transition_at=max(list_success_times("Apply", "Recover"), default=None),
        is_injected=record["phase"] != "Not Injected",
        error_message=error_messages[-1] if error_messages else None,
    )


def _get_failure_type(resource_type: meta.ResourceType, spec: resource_client.Body) -> str | None:
    if resource_type == STRESS_CHAOS:
        stressors = list(spec.get("stressors") or ())
        return stressors[0] if len(stressors) == 1 and not spec.get("stressngStressors") else None
    if resource_type == NETWORK_CHAOS:
        return None if spec["action"] == "netem" else f"network-{spec['action']}"
    if resource_type == POD_CHAOS:
        return str(spec["action"])
    if resource_type == HTTP_CHAOS:
        return _get_http_failure_type(spec)
    return _FAILURE_TYPE_BY_KIND.get(resource_type.name)


def _get_http_failure_type(spec: resource_client.Body) -> str:
    """Return the label of the campaign fault that `spec` equals in effect, or else `http`."""
    actions = [action for action in ("abort", "delay", "replace", "patch") if spec.get(action)]
    if "abort" in actions:  # it precedes and prevents the other actions
        return "http-abort"
    if actions == ["delay"]:
        return "http-delay"
    is_error = actions == ["replace"] and spec["replace"].get("code", 0) >= 500
    return "http-error" if is_error and spec["target"] == "Response" else "http"
