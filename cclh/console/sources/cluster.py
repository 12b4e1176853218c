"""The incidents of a cluster: its RCAIncidents, and diagnoses that the user ran from the console.

Every lookup asks the API server again, so no cache outlives a permission.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from cclh.api import campaign, meta, model, monitor
from cclh.api.incident import INCIDENT_KIND, RERUN, ConfirmedCause, IncidentSpec
from cclh.clients import operator_api
from cclh.clients.http_session import RequestFailed
from cclh.clients.kubernetes.paths import validate_namespace
from cclh.clients.kubernetes.user_client import UserClient
from cclh.collectors.live import collection
from cclh.collectors.live.options import ConnectionOptions
from cclh.console.sources import records, resources
from cclh.console.sources.local_runs import LocalIncident, LocalRunner
from cclh.console.sources.object_cache import ObjectCache
from cclh.console.workspaces import Workspace, WorkspaceStore
from cclh.errors import InputError
from cclh.snapshot.archive import read_snapshot_archive
from cclh.snapshot.tables import Snapshot
from cclh.utils.kubernetes_objects import KubernetesObject

RESOURCE_KINDS = {"monitors": monitor.KIND, "campaigns": campaign.KIND, "models": model.KIND}
_MAX_TEMPORARY_INCIDENTS = 8  # a guess; each keeps its snapshot in memory


@dataclass(frozen=True)
class _TemporaryIncident:
    local: LocalIncident
    check_access: Callable[[], None]
    spec: IncidentSpec | None  # for saving it as an RCAIncident


class ClusterSource:
    """An `IncidentSource` for the cluster of `client`.

    `namespaces` are searched in addition to the kubeconfig's if the user may not list namespaces.
    """

    def __init__(
        self,
        client: UserClient,
        options: ConnectionOptions,
        store: WorkspaceStore,
        namespaces: Iterable[str] = (),
    ) -> None:
        self.title = client.credentials.context or client.credentials.host
        self.default_namespace = client.credentials.namespace
        self._client, self._options = client, replace(options, context=client.credentials.context)
        self._incident_client = client.get_resource_client(INCIDENT_KIND)
        self._incidents = ObjectCache(
            client, INCIDENT_KIND, resources.convert_incident_to_row, namespaces
        )
        self.resources = {
            name: ObjectCache(
                client, kind, functools.partial(resources.convert_resource, kind), namespaces
            )
            for name, kind in RESOURCE_KINDS.items()
        }
        self._runner = LocalRunner(store, worker_count=2)
        self._temporary_incidents: dict[str, _TemporaryIncident] = {}
        self._temporary_numbers = itertools.count(1)
        self._incidents.start_watching()

    def add_namespace(self, namespace: str) -> None:
        """Also search `namespace`, if that is a valid name."""
        if meta.NAMESPACE_PATTERN.fullmatch(namespace):
            self._incidents.add_namespace(namespace)
            for cache in self.resources.values():
                cache.add_namespace(namespace)

    def list_incidents(self) -> records.Listing[records.IncidentRow]:
        listing = self._incidents.get_listing()
        for temporary in list(self._temporary_incidents.values()):
            try:
                temporary.check_access()
            except RequestFailed, InputError:
                continue
            listing.items.append(records.IncidentRow.from_record(temporary.local.record))
        return listing

    def get_incident(self, incident_id: str) -> records.IncidentRecord:
        if temporary := self._temporary_incidents.get(incident_id):
            temporary.check_access()
            return temporary.local.record
        key = _parse_key(incident_id)
        record = resources.convert_incident(self._client.fetch_object(INCIDENT_KIND, key))
        can_edit = self._client.is_allowed(
            verb="patch", group=meta.GROUP, resource=INCIDENT_KIND.plural, **key._asdict()
        )
        return replace(record, can_edit=can_edit)

    def check_snapshot_access(self, record: records.IncidentRecord) -> None:
        if not record.is_temporary:  # `get_incident` has checked a temporary one
            self._check_file_access(_parse_key(record.id))

    def load_workspace(self, record: records.IncidentRecord) -> Workspace:
        if temporary := self._temporary_incidents.get(record.id):
            return self._runner.load_workspace(temporary.local)
        key = _parse_key(record.id)
        body = self._client.fetch_object(INCIDENT_KIND, key)
        if record.diagnosis is None or resources.convert_incident(body).version != record.version:
            raise InputError(f"incident {record.name} was diagnosed again; reload the page")
        return Workspace(self._fetch_snapshot(key, body), record.diagnosis)

    def rerun_incident(self, record: records.IncidentRecord) -> None:
        if temporary := self._temporary_incidents.get(record.id):
            self._runner.queue_run(temporary.local)
            return
        annotations = {RERUN: meta.get_current_time().isoformat()}
        changes = {"metadata": {"annotations": annotations}}
        self._incident_client.patch_object(_parse_key(record.id), changes)

    def confirm_cause(self, record: records.IncidentRecord, cause: ConfirmedCause | None) -> None:
        # A null failureType removes the previous one.
        changes = {"spec": {"confirmed": cause and cause.model_dump()}}
        self._incident_client.patch_object(_parse_key(record.id), changes)

    def diagnose_namespace(self, namespace: str, onset: str | None, selector: str | None) -> str:
        """Start a diagnosis of `namespace` in this process, and return its incident's ID."""
        validate_namespace(namespace)
        request = collection.build_request(namespace, onset, None, selector, option_prefix="")

        def check_access() -> None:
            # Prometheus would return the metrics of any namespace.
            if not self._client.is_allowed(verb="list", resource="pods", namespace=namespace):
                raise RequestFailed(f"the credentials may not list pods in {namespace}", 403)

        def collect_snapshot(incident: LocalIncident) -> Snapshot:
            return collection.collect_live_snapshot(
                self._options,
                namespace,
                onset=request.onset.isoformat() if request.onset else None,
                selector=selector,
                report_progress=incident.add_step,
                report_warning=incident.add_warning,
            )

        check_access()
        spec = IncidentSpec(onset=request.onset, selector=selector)
        return self._start_temporary(
            namespace, "live diagnosis", collect_snapshot, check_access, spec
        )

    def replay_run(self, record: records.IncidentRecord, snapshot_key: str) -> str:
        """Start a diagnosis of an earlier run's snapshot, and return its incident's ID."""
        key = _parse_key(record.id)

        def fetch_snapshot(_: LocalIncident) -> Snapshot:
            body = self._client.fetch_object(INCIDENT_KIND, key)
            return self._fetch_snapshot(key, body, snapshot_key)

        check_access = functools.partial(self._check_file_access, key)
        check_access()
        name = f"replay of {key.name}"
        return self._start_temporary(key.namespace, name, fetch_snapshot, check_access, None)

    def save_incident(self, record: records.IncidentRecord) -> str:
        """Create an RCAIncident for the live diagnosis `record`, and return its ID."""
        temporary = self._temporary_incidents.get(record.id)
        if not (temporary and temporary.spec and record.namespace):
            raise InputError(f"{record.name} is not a live diagnosis")
        # The detected onset keeps the fault in the window, however late the incident is saved.
        onset = temporary.spec.onset or (record.diagnosis and record.diagnosis.onset)
        spec = temporary.spec.model_copy(update={"onset": onset})
        body = {
            "metadata": {"generateName": "console-"},
            "spec": spec.model_dump(mode="json", exclude_defaults=True),
        }
        created = self._incident_client.create_object(record.namespace, body)
        self._temporary_incidents.pop(record.id, None)
        self.add_namespace(record.namespace)
        return resources.convert_incident(created).id

    def close(self) -> None:
        self._runner.close()
        self._incidents.close()
        for cache in self.resources.values():
            cache.close()

    def _start_temporary(
        self,
        namespace: str,
        name: str,
        load_snapshot: Callable[[LocalIncident], Snapshot],
        check_access: Callable[[], None],
        spec: IncidentSpec | None,
    ) -> str:
        record = records.IncidentRecord(
            id=f"{namespace}/~{next(self._temporary_numbers)}",  # no object's name has a tilde
            name=name,
            namespace=namespace,
            time=meta.get_current_time(),
            is_temporary=True,
            can_save=spec is not None,
        )
        incident = LocalIncident(record, load_snapshot, keeps_snapshot=True)
        self._temporary_incidents[record.id] = _TemporaryIncident(incident, check_access, spec)
        for incident_id in list(self._temporary_incidents)[:-_MAX_TEMPORARY_INCIDENTS]:
            self._temporary_incidents.pop(incident_id, None)
        self._runner.queue_run(incident)
        return record.id

    def _check_file_access(self, key: meta.NamespacedName) -> None:
        body = self._client.fetch_object(INCIDENT_KIND, key)
        operator_api.check_file_access(self._client, key, body)

    def _fetch_snapshot(
        self, key: meta.NamespacedName, body: KubernetesObject, snapshot_key: str | None = None
    ) -> Snapshot:
        return read_snapshot_archive(
            operator_api.fetch_stored_file(self._client, key, body, "snapshot.zip", snapshot_key)
        )


def _parse_key(incident_id: str) -> meta.NamespacedName:
    namespace, _, name = incident_id.partition("/")
    if name.startswith("~"):
        raise records.IncidentNotFoundError("this diagnosis was saved, or newer ones replaced it")
    return meta.NamespacedName(namespace, name)
