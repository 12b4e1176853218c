"""Reads RCAIncidents as tool results. A result never has the report's link, which is a secret."""

import pydantic

from cclh.api import meta, migrations
from cclh.api.diagnosis import Verdict
from cclh.api.incident import INCIDENT_KIND, Incident
from cclh.clients.kubernetes.paths import validate_namespace
from cclh.clients.kubernetes.user_client import UserClient
from cclh.errors import InputError, format_validation_error
from cclh.mcp_server import results
from cclh.mcp_server.sanitization import condense_diagnosis
from cclh.snapshot.objects.index import get_key
from cclh.utils.formatting import join_names
from cclh.utils.kubernetes_objects import KubernetesObject

_MAX_LISTED_NAMESPACES = 10  # a guess that keeps a warning short


def list_incidents(
    client: UserClient, namespace: str | None, verdict: Verdict | None, limit: int, offset: int
) -> results.IncidentListResult:
    """Return a page of the incidents in `namespace`, or in all readable ones if it is None."""
    warnings = []
    if namespace:
        validate_namespace(namespace)
        object_lists = [client.list_objects(INCIDENT_KIND, namespace)]
    else:
        by_namespace = client.list_readable_objects(INCIDENT_KIND)
        object_lists = list(by_namespace.values())
        if None not in by_namespace:
            names = sorted(filter(None, by_namespace)) or ["none"]
            warnings.append(
                "The credentials may not list incidents cluster-wide. Namespaces that were read: "
                f"{join_names(names, _MAX_LISTED_NAMESPACES)}. Pass `namespace` to try another."
            )
    resources = [
        resource
        for object_list in object_lists
        for resource in object_list.objects
        if verdict is None or (resource.get("status") or {}).get("verdict") == verdict
    ]
    resources.sort(
        key=lambda item: (item["metadata"]["creationTimestamp"], get_key(item)), reverse=True
    )
    incidents = []
    for resource in resources[offset : offset + limit]:
        try:
            incidents.append(_summarize_incident(parse_incident(resource)))
        except InputError as error:
            warnings.append(str(error))
    next_offset = offset + limit if offset + limit < len(resources) else None
    truncated = []
    if next_offset:
        omitted_count = len(resources) - next_offset
        truncated.append(f"Older incidents omitted: {omitted_count}. Pass offset={next_offset}.")
    return results.IncidentListResult(
        context=client.credentials.context,
        warnings=warnings,
        truncated=truncated,
        incidents=incidents,
        total_count=len(resources),
        next_offset=next_offset,
    )


def get_incident(client: UserClient, name: str, namespace: str | None) -> results.IncidentResult:
    """Return the incident `name` with the diagnosis that the operator stored."""
    incident = parse_incident(fetch_resource(client, name, namespace))
    status, diagnosis, window = incident.status, None, None
    truncated: list[str] = []
    if status.verdict:
        stored_diagnosis = migrations.migrate_diagnosis(status.get_diagnosis())
        diagnosis, truncated = condense_diagnosis(stored_diagnosis)
    if snapshot := status.snapshot:
        window = results.DiagnosedWindow(
            namespace=incident.metadata.namespace, start=snapshot.start, end=snapshot.end
        )
    return results.IncidentResult(
        context=client.credentials.context,
        truncated=truncated,
        incident=_summarize_incident(incident),
        window=window,
        diagnosis=diagnosis,
        alerts=status.alerts,
        runs=[
            results.RunSummary.model_validate(dict(record), extra="ignore")
            for record in status.history
        ],
    )


def fetch_resource(client: UserClient, name: str, namespace: str | None) -> KubernetesObject:
    """Return the RCAIncident `name`. `namespace` defaults to that of the kubeconfig context."""
    namespace = namespace or client.credentials.namespace
    if namespace is None:
        raise InputError("there is no kubeconfig context, so `namespace` is required")
    return client.fetch_object(INCIDENT_KIND, meta.NamespacedName(namespace, name))


def parse_incident(resource: KubernetesObject) -> Incident:
    """Parse `resource`, ignoring the fields that a later release of the operator adds."""
    try:
        return Incident.model_validate({"status": {}} | resource, extra="ignore")
    except pydantic.ValidationError as error:
        key = meta.NamespacedName(*get_key(resource))
        raise InputError(f"incident {key} is invalid: {format_validation_error(error)}") from error


def _summarize_incident(incident: Incident) -> results.IncidentSummary:
    status, ready = incident.status, incident.status.get_condition(meta.READY)
    return results.IncidentSummary(
        namespace=incident.metadata.namespace,
        name=incident.metadata.name,
        created_at=incident.metadata.creation_timestamp,
        state=ready.reason if ready else None,
        state_message=ready.message if ready and ready.status != "True" else None,
        verdict=status.verdict,
        summary=status.summary,
        culprit=status.culprit,
        confirmed=incident.spec.confirmed,
        firing_alerts=status.alerts.firing if status.alerts else None,
    )
