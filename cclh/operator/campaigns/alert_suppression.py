"""Suppression windows, which keep a campaign's faults from opening incidents.

A window has a fixed end time and needs no cleanup. Alerts that start after it are therefore handled
normally, even if the campaign or the operator stopped abnormally.
"""

from datetime import datetime, timedelta

from cclh.api import campaign, meta
from cclh.clients.kubernetes import resource_client

# Derived: an alert on a five-minute rate can start up to five minutes after the fault has ended.
ALERT_GRACE_PERIOD = timedelta(minutes=5)


def extend_suppression_window(
    status: campaign.CampaignStatus, now: datetime, fault_end: datetime
) -> None:
    """Set the end of the suppression window `status.quiet` to `fault_end` + ALERT_GRACE_PERIOD.

    If no window is active, a new one starts at `now`.
    """
    is_active = status.quiet is not None and status.quiet.end >= now
    start = status.quiet.start if status.quiet and is_active else now
    status.quiet = campaign.SuppressionWindow(start=start, end=fault_end + ALERT_GRACE_PERIOD)


def list_suppression_windows(
    campaign_client: resource_client.ResourceClient, namespace: str, now: datetime | None = None
) -> list[tuple[datetime, datetime]]:
    """Return (start, end) of the unexpired suppression windows of the campaigns in `namespace`.

    The list is empty if the CRD is not installed, or the operator may not list campaigns.
    """
    try:
        raw_windows = [
            body.get("status", {}).get("quiet") for body in campaign_client.list_objects(namespace)
        ]
    except resource_client.ApiError as error:
        if error.status in (403, 404):
            return []
        raise
    windows = [
        campaign.SuppressionWindow.model_validate(window) for window in raw_windows if window
    ]
    now = now or meta.get_current_time()
    return [(window.start, window.end) for window in windows if window.end >= now]
