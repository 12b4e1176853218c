"""Suppresses the alerts that start during a campaign, and releases those that outlast it.

Alertmanager sends an unchanged alert again only after `repeat_interval` (4 hours by default), so a
real outage that starts during a campaign would otherwise have no incident until then. The alerts
are held in memory: after a restart, Alertmanager's next repeat creates the incident.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from cclh.operator.alerts import grouping

# Derived: Alertmanager reports that an alert has ended at its next `group_interval`, by default
# within 5 minutes.
RELEASE_DELAY = timedelta(minutes=5)
RELEASE_INTERVAL_SECONDS = 60  # between calls of `release_alerts`; a guess

_TimeRange = tuple[datetime, datetime]


class AlertSuppressor:
    """Tracks the suppressed alerts that are firing. Not thread-safe.

    `list_windows` returns the (start, end) of a namespace's unexpired suppression windows.
    """

    def __init__(self, list_windows: Callable[[str], list[_TimeRange]]) -> None:
        self._list_windows = list_windows
        # By namespace and alert identity: the alert, and the end of its suppression window.
        self._held_alerts: dict[str, dict[str, tuple[grouping.AlertRecord, datetime]]] = {}

    def suppress_alerts(
        self, namespace: str, alerts: Sequence[grouping.AlertRecord]
    ) -> set[grouping.AlertRecord]:
        """Return the `alerts` that started in a suppression window, and hold the firing ones."""
        windows, suppressed_alerts = self._list_windows(namespace), set()
        held_alerts = self._held_alerts.setdefault(namespace, {})
        for alert in alerts:
            if alert.end:
                held_alerts.pop(alert.identity, None)
            if window_end := _find_window_end(windows, alert):
                suppressed_alerts.add(alert)
                if not (alert.end or alert.is_from_monitor):
                    held_alerts[alert.identity] = alert, window_end
        return suppressed_alerts

    def release_alerts(
        self, now: datetime, store_alerts: Callable[[str, list[grouping.AlertRecord]], object]
    ) -> None:
        """Pass the alerts still firing RELEASE_DELAY after their window to `store_alerts`.

        `store_alerts` takes a namespace and its alerts. If it raises, they remain held.
        """
        for namespace, held_alerts in list(self._held_alerts.items()):
            windows = self._list_windows(namespace) if held_alerts else []
            for identity, (alert, window_end) in held_alerts.items():
                # Each further fault of a campaign extends its window.
                held_alerts[identity] = alert, _find_window_end(windows, alert) or window_end
            due_alerts = [
                alert for alert, end in held_alerts.values() if now >= end + RELEASE_DELAY
            ]
            if due_alerts:
                store_alerts(namespace, due_alerts)
            for alert in due_alerts:
                del held_alerts[alert.identity]
            if not held_alerts:
                del self._held_alerts[namespace]


def _find_window_end(windows: list[_TimeRange], alert: grouping.AlertRecord) -> datetime | None:
    """Return the end of the window in which `alert` started, or None if there is none."""
    return max((end for start, end in windows if start <= alert.start <= end), default=None)
