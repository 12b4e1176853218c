"""Fetches an incident's files from the operator, through the API server's service proxy."""

import re
from pathlib import Path

from cclh import errors
from cclh.api.incident import INCIDENT_KIND
from cclh.api.meta import NAMESPACE_PATTERN, NamespacedName
from cclh.clients import http_session
from cclh.clients.kubernetes.user_client import OBJECT_NAME_PATTERN, UserClient
from cclh.clients.timeouts import Timeouts
from cclh.utils.kubernetes_objects import KubernetesObject

# The operator renders reports on demand, one at a time. The timeouts are guesses.
_TIMEOUTS = Timeouts(request_seconds=120, session_seconds=180)
# Overrides of the default hints by HTTP status. The default for 404 concerns a URL that the user
# did not give.
_HINTS: dict[int | None, str | None] = {
    403: "check the credentials' permissions; the chart's value reports.readers grants them",
    404: None,
}


def fetch_incident_file(
    incident: str,
    namespace: str | None,
    file_name: str,
    kubeconfig: Path | None,
    context: str | None,
) -> bytes:
    """Return the file `file_name` of the RCAIncident `incident`.

    `incident` may have a kind prefix, as printed by `kubectl get -o name`. `namespace` defaults to
    that of the kubeconfig context.
    """
    name = re.sub(r"^rcaincidents?(\.cclh\.dev)?/", "", incident, flags=re.IGNORECASE)
    if not OBJECT_NAME_PATTERN.fullmatch(name):
        raise errors.InputError(f"{incident!r} is neither an incident's name nor a snapshot")
    client = UserClient(kubeconfig, context)
    namespace = namespace or client.credentials.namespace
    if namespace is None:
        raise errors.InputError("there is no current context; name the namespace with --namespace")
    key = NamespacedName(namespace, name)
    return fetch_stored_file(client, key, client.fetch_object(INCIDENT_KIND, key), file_name)


def fetch_stored_file(
    client: UserClient,
    key: NamespacedName,
    resource: KubernetesObject,
    file_name: str,
    snapshot_key: str | None = None,
) -> bytes:
    """Return report.html, report.md or snapshot.zip (`file_name`) of the incident `key`.

    `resource` is the incident's object. `snapshot_key` selects the snapshot of an earlier run.
    """

    def fetch_file(api: http_session.HttpSession) -> bytes:
        with api.wrap_parse_errors():
            path = get_report_path(key, resource)
        query = {"key": snapshot_key} if snapshot_key else None
        try:
            # Without `download`, the proxy would rewrite the HTML.
            return api.fetch_bytes(f"{path}/{file_name}?download", query)
        except http_session.RequestFailed as error:
            # The path's last segment is the report's token.
            problem = error.problem.replace(path.rpartition("/")[2], "...")
            hint = _HINTS.get(error.status, error.hint)
            raise http_session.RequestFailed(problem, error.status, hint) from error

    return client.run_in_session(fetch_file, _TIMEOUTS)


def check_file_access(client: UserClient, key: NamespacedName, resource: KubernetesObject) -> None:
    """Raise unless the user may fetch the incident's files now. A cached copy needs this check."""
    _, _, _, _, namespace, _, service, *_ = get_report_path(key, resource).split("/")
    if not client.is_allowed(
        verb="get", resource="services", subresource="proxy", namespace=namespace, name=service
    ):
        problem = f"the credentials may not get services/proxy {service} in namespace {namespace}"
        raise http_session.RequestFailed(problem, 403, _HINTS[403])


def get_report_path(key: NamespacedName, resource: KubernetesObject) -> str:
    """Return the incident's `status.report.apiPath`, after checking that it is a report route."""
    namespace, name = key
    status = resource.get("status") or {}
    path: str = status.get("report", {}).get("apiPath", "")
    unmet_conditions = {
        condition["type"]: condition["message"]
        for condition in status.get("conditions", ())
        if condition["status"] != "True"
    }
    if not path:
        cause = (
            unmet_conditions.get("Ready")
            or unmet_conditions.get("Stored")
            or "it has not been diagnosed yet"
        )
        raise errors.InputError(f"incident {name} has no stored snapshot or report: {cause}")
    # The request carries the user's credentials, so the status must not be able to redirect it to
    # another API path.
    dns_label = NAMESPACE_PATTERN.pattern
    proxy_pattern = rf"/api/v1/namespaces/{dns_label}/services/{dns_label}:http/proxy"
    if not re.fullmatch(
        rf"{proxy_pattern}/incidents/{namespace}/{re.escape(name)}/[0-9a-f]+", path
    ):
        raise errors.InputError(f"incident {name}: status.report.apiPath is not a report route")
    return path
