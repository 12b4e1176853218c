"""Creates and updates one RCAIncident per alert group, for Alertmanager and for monitors."""

import asyncio
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta

from cclh.api import meta
from cclh.api.causes import IncidentSymptom
from cclh.api.incident import OPENED_BY, Incident
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.errors import ApiError
from cclh.operator import config
from cclh.operator.alerts import grouping
from cclh.operator.alerts.suppression import AlertSuppressor

_Batch = tuple[list[grouping.AlertRecord], asyncio.Task[set[grouping.AlertRecord]]]

logger = logging.getLogger(__name__)


class IncidentCreator:
    """Stores alerts in the annotation of their incident, and creates incidents as needed.

    `list_suppression_windows` returns the (start, end) pairs of a namespace. Alerts that start
    within one are attributed to a campaign's faults, and ignored unless they outlast it.
    """

    def __init__(
        self,
        settings: config.OperatorConfig,
        incident_client: resource_client.ResourceClient,
        clock: Callable[[], datetime] = meta.get_current_time,
        list_suppression_windows: Callable[[str], list[tuple[datetime, datetime]]] = lambda _: [],
    ) -> None:
        self._suppressor = AlertSuppressor(list_suppression_windows)
        self._settings = settings
        self._incident_client = incident_client
        self._clock = clock
        self._write_lock = asyncio.Lock()
        self._batches: dict[tuple[str, str], _Batch] = {}

    async def record_alerts(
        self, namespace: str, alerts: Sequence[grouping.AlertRecord], source: str
    ) -> int:
        """Store `alerts` in the incidents of `namespace`, and return the number ignored.

        `source` is the value of the OPENED_BY label of new incidents. Calls that arrive during a
        write are batched into the next one. One write per call would exceed Alertmanager's webhook
        timeout and cause retries.
        """
        if not self._settings.is_watched(namespace):
            return len(alerts)
        if (namespace, source) not in self._batches:
            self._batches[namespace, source] = (
                [],
                asyncio.create_task(self._flush_batch(namespace, source)),
            )
        batch, flush_task = self._batches[namespace, source]
        batch.extend(alerts)
        ignored_alerts = await asyncio.shield(flush_task)
        return sum(alert in ignored_alerts for alert in alerts)

    async def release_suppressed_alerts(self) -> None:
        """Store the suppressed alerts that are still firing after their suppression window."""
        store_alerts = functools.partial(self._record_with_retry, source="alertmanager")
        async with self._write_lock:
            await asyncio.to_thread(self._suppressor.release_alerts, self._clock(), store_alerts)

    def delete_expired_incidents(
        self, namespace: str | None, is_owner: Callable[[str], bool] = lambda _: True
    ) -> None:
        """Delete unconfirmed incidents that the operator created over `retention.days` ago.

        A `namespace` of None selects all namespaces. Those without `is_owner` are skipped.
        """
        cutoff_time = self._clock() - timedelta(days=self._settings.retention.days)
        for body in self._incident_client.list_objects(namespace, OPENED_BY):
            incident = Incident.model_validate(body)
            is_expired = incident.metadata.creation_timestamp < cutoff_time
            if is_expired and not incident.spec.confirmed and is_owner(incident.metadata.namespace):
                self._incident_client.delete_object(incident.metadata)

    def list_firing_alerts(self) -> Iterator[tuple[str, str]]:
        """Yield the namespace and name of each monitor alarm that is firing in an incident."""
        for scope in self._settings.scopes:
            for metadata, alert_group in self._list_groups(scope):
                if alert_group:
                    yield from (
                        (metadata.namespace, name)
                        for name in alert_group.get_firing_monitor_alarms().values()
                    )

    def resolve_alerts(self, namespace: str, name: str) -> None:
        """Resolve the monitor alarms named `name` in `namespace`, whose monitor has stopped."""
        for metadata, alert_group in self._list_groups(namespace):
            if alert_group and name in alert_group.get_firing_monitor_alarms().values():
                alert_group.resolve_monitor_alarms(name, self._clock())
                self._update_annotation(metadata, alert_group)

    async def _flush_batch(self, namespace: str, source: str) -> set[grouping.AlertRecord]:
        async with self._write_lock:
            alerts, _ = self._batches.pop((namespace, source))
            return await asyncio.to_thread(self._record_with_retry, namespace, alerts, source)

    def _record_with_retry(
        self, namespace: str, alerts: list[grouping.AlertRecord], source: str
    ) -> set[grouping.AlertRecord]:
        """Store `alerts`, retrying on conflicts, and return those that were ignored."""
        suppressed_alerts = self._suppressor.suppress_alerts(namespace, alerts)
        accepted_alerts = [alert for alert in alerts if alert not in suppressed_alerts]
        used_names: set[str] = set()
        for _ in range(resource_client.MAX_CONFLICTS):
            try:
                return suppressed_alerts | self._store_alerts(
                    namespace, accepted_alerts, source, used_names
                )
            except ApiError as error:
                if _is_namespace_missing(error):
                    return set(alerts)
                if error.status not in (404, 409):
                    raise
        raise ApiError(
            f"cannot update the incidents in {namespace}: "
            f"{resource_client.MAX_CONFLICTS} attempts failed with status 404 or 409"
        )

    def _store_alerts(
        self,
        namespace: str,
        alerts: Sequence[grouping.AlertRecord],
        source: str,
        used_names: set[str],
    ) -> set[grouping.AlertRecord]:
        """Make one attempt to store `alerts`, and return those that belong to no group.

        Adds the incident names that are in use to `used_names`.
        """
        stored_groups = []
        for metadata, alert_group in self._list_groups(namespace):
            used_names.add(metadata.name)
            if alert_group:
                stored_groups.append((metadata, alert_group))
        groups = [alert_group for _, alert_group in stored_groups]
        grouping_window = timedelta(minutes=self._settings.alerts.group_minutes)
        ignored_alerts = grouping.group_alerts(
            groups, alerts, grouping_window, self._clock() - grouping.MAX_ALERT_AGE
        )
        for metadata, alert_group in stored_groups:
            self._update_annotation(metadata, alert_group)
        for alert_group in groups[len(stored_groups) :]:
            symptom = alert_group.select_symptom(alerts)
            self._create_incident(namespace, alert_group, symptom, source, used_names)
        return ignored_alerts

    def _list_groups(
        self, namespace: str | None
    ) -> Iterator[tuple[meta.Metadata, grouping.AlertGroup | None]]:
        """Yield the metadata and alert group of each incident that the operator created."""
        for body in self._incident_client.list_objects(namespace, OPENED_BY):
            metadata = meta.Metadata.model_validate(body["metadata"])
            if alert_group := grouping.read_alert_group(metadata):
                alert_group.apply_status(body.get("status", {}))
            yield metadata, alert_group

    def _update_annotation(self, metadata: meta.Metadata, alert_group: grouping.AlertGroup) -> None:
        annotation = alert_group.model_dump_json(exclude_defaults=True)
        if annotation != metadata.annotations[grouping.ANNOTATION]:
            self._incident_client.patch_annotations(metadata, {grouping.ANNOTATION: annotation})

    def _create_incident(
        self,
        namespace: str,
        alert_group: grouping.AlertGroup,
        symptom: IncidentSymptom | None,
        source: str,
        used_names: set[str],
    ) -> None:
        # Concurrent operators derive the same name, so one gets a 409 and relists the incidents.
        names = (f"outage-{self._clock():%Y%m%d}-{index}" for index in itertools.count(1))
        name = next(name for name in names if name not in used_names)
        used_names.add(name)
        # An alert starts after its fault; the diagnosis corrects the onset.
        onset = min(alert_group.start, self._clock()).isoformat(timespec="seconds")
        metadata = {
            "name": name,
            "labels": {OPENED_BY: source},
            "annotations": {
                grouping.ANNOTATION: alert_group.model_dump_json(exclude_defaults=True)
            },
        }
        spec: dict[str, object] = {"onset": onset}
        if symptom:
            spec["symptom"] = symptom.model_dump(mode="json", exclude_none=True)
        self._incident_client.create_object(namespace, {"metadata": metadata, "spec": spec})
        logger.info("%s/%s: opened for %s", namespace, name, ", ".join(alert_group.names))


def _is_namespace_missing(error: ApiError) -> bool:
    """Whether `error` reports a deleted or terminating namespace, which no retry can fix."""
    return (error.status == 404 and 'namespaces "' in str(error)) or (
        error.status == 403 and "is being terminated" in str(error)
    )
