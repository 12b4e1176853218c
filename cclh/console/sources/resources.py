"""Converts the custom resources of a cluster to what the console shows."""

import hashlib
from dataclasses import dataclass

import pydantic

from cclh import errors
from cclh.api import incident, meta, migrations
from cclh.console.sources.records import IncidentRecord, IncidentRow, Run
from cclh.utils.kubernetes_objects import KubernetesObject


@dataclass(frozen=True)
class Resource:
    """A monitor, campaign or model. `status` is None if `error` says why it cannot be read."""

    metadata: meta.Metadata
    status: meta.ResourceStatus | None
    error: str | None = None


def convert_resource(kind: meta.CustomResourceKind, body: KubernetesObject) -> Resource:
    metadata = meta.Metadata.model_validate(body["metadata"])
    try:
        status = kind.status.model_validate(body.get("status") or {}, extra="ignore")
    except pydantic.ValidationError as error:
        return Resource(metadata, None, _describe_invalid_object(error))
    assert isinstance(status, meta.ResourceStatus)
    return Resource(metadata, status)


def convert_incident_to_row(body: KubernetesObject) -> IncidentRow:
    return IncidentRow.from_record(convert_incident(body))


def convert_incident(body: KubernetesObject) -> IncidentRecord:
    """Return the record of an RCAIncident. Fields of a newer operator are ignored."""
    try:
        resource = incident.Incident.model_validate({"status": {}} | body, extra="ignore")
        status = resource.status
        diagnosis = migrations.migrate_diagnosis(status.get_diagnosis()) if status.verdict else None
    except pydantic.ValidationError as error:
        metadata = meta.Metadata.model_validate(body["metadata"])
        return IncidentRecord(
            id=str(metadata.key),
            name=metadata.name,
            namespace=metadata.namespace,
            time=metadata.creation_timestamp,
            error=_describe_invalid_object(error),
        )
    metadata, stall = resource.metadata, status.get_condition(meta.STALLED)
    labeled = status.get_condition(incident.LABELLED)
    version = f"{metadata.uid} {status.diagnosed_at} {status.snapshot}"
    return IncidentRecord(
        id=str(metadata.key),
        name=metadata.name,
        namespace=metadata.namespace,
        time=metadata.creation_timestamp,
        version=hashlib.sha256(version.encode()).hexdigest(),
        diagnosis=diagnosis,
        progress=_describe_progress(resource),
        error=stall.message if stall else None,
        is_suspended=resource.spec.suspend,
        runs=[_convert_run(status, run) for run in status.history],
        alerts=status.alerts,
        common_cause_id=status.common_cause.id if status.common_cause else None,
        confirmed=resource.spec.confirmed,
        label_error=labeled.message if labeled and labeled.status == "False" else None,
        label_destination="spec.confirmed",
    )


def _describe_progress(resource: incident.Incident) -> list[str]:
    status = resource.status
    if condition := status.get_condition(meta.RECONCILING):
        return [condition.message]
    rerun = resource.metadata.annotations.get(incident.RERUN, status.last_rerun)
    is_waiting = not (status.conditions or status.verdict) or rerun != status.last_rerun
    return ["Waiting for the operator"] if is_waiting and not resource.spec.suspend else []


def _convert_run(status: incident.IncidentStatus, run: incident.RunRecord) -> Run:
    is_current = run.diagnosed_at == status.diagnosed_at
    snapshot_key = run.snapshot.key if run.snapshot and status.report else None
    return Run(run.diagnosed_at, run.trigger, run.verdict, run.summary, is_current, snapshot_key)


def _describe_invalid_object(error: pydantic.ValidationError) -> str:
    return f"this version of cclh cannot read the object: {errors.format_validation_error(error)}"
