"""A harness that reconciles one RCAMonitor in virtual time."""

import asyncio

from cclh.api import meta, monitor
from cclh.api.incident import INCIDENT_KIND
from cclh.clients.kubernetes import resource_client
from cclh.operator.alerts import grouping
from cclh.operator.alerts.incident_creator import IncidentCreator
from cclh.operator.monitors import reconciler
from cclh.operator.monitors.collector_pool import CollectorPool
from tests.support.snapshot_builders import make_timestamp
from tests.support.telemetry_stream import FakePredictor, TelemetryStream

MONITORS = monitor.KIND.plural
FAULT = ("db-1", "cpu", 30, 0, 100)
DETECTION_TIMES = (0, 10, 20, 30)  # the polls that raise the alarm for a fault that starts at 0
MONITOR_ALERT = "RCAMonitor/all"


class MonitorHarness:
    """One monitor on a fake telemetry stream, with the real incident creator."""

    def __init__(self, api, client, settings, clock):
        self.api, self.client, self.settings, self.clock = api, client, settings, clock
        self.stream, self.failure, self.poll_count = TelemetryStream(FAULT), None, 0
        self.suppression_windows, self.downtimes = [], []
        clock.time = make_timestamp(0)
        api.create_object("all", plural=MONITORS)
        self.restart_operator()

    def restart_operator(self):
        self.reconciler = reconciler.MonitorReconciler(
            CollectorPool(self.settings),
            resource_client.ResourceClient(self.client, monitor.KIND),
            FakePredictor(),
            lambda request, _: self.stream.collect_telemetry(self.clock(), request.onset),
            lambda namespace, alarms: self.record_alerts(alarms, "monitor"),
            self.make_incident_creator().resolve_alerts,
            lambda namespace: self.suppression_windows,
            self.clock,
        )

    def make_incident_creator(self):
        incident_client = resource_client.ResourceClient(self.client, INCIDENT_KIND)
        return IncidentCreator(
            self.settings, incident_client, self.clock, lambda namespace: self.suppression_windows
        )

    def record_alerts(self, alarms, source):
        return asyncio.run(self.make_incident_creator().record_alerts("shop", alarms, source))

    def send_alert(self, start):
        return self.record_alerts(
            [grouping.AlertRecord("slow", "Slow", make_timestamp(start))], "alertmanager"
        )

    def get_metrics_window(self, now):
        self.poll_count += 1
        if self.failure:
            raise self.failure
        return self.stream.get_window(now)

    def reconcile_at(self, *times):
        """Reconcile at each of `times`, in seconds. Return the last requeue delay."""
        for time in times:
            self.clock.time = make_timestamp(time)
            result = self.reconciler(meta.NamespacedName("shop", "all"))
        return result.requeue_after

    def get_ready_state(self):
        condition = self.api.get_condition("all", "Ready", MONITORS)
        return condition["status"], condition["reason"]

    def summarize_incidents(self):
        """Return (alert names, number of firing alerts) for each incident."""
        all_metadata = (meta.Metadata(**body["metadata"]) for body in self.api.objects.values())
        summaries = (
            grouping.read_alert_group(metadata).build_summary() for metadata in all_metadata
        )
        return [(summary.names, summary.firing) for summary in summaries]
