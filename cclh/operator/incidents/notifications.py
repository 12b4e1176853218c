"""Delivers each notification to each webhook at most once.

Webhooks offer no way to check whether a message arrived. The state Sending is therefore saved
before the request, and a message is retried only if it was certainly not accepted.
"""

import ssl
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import requests
import urllib3

from cclh import errors
from cclh.api.incident import DeliveryState, DeliveryStatus, IncidentStatus
from cclh.api.meta import NamespacedName
from cclh.api.reasons import ConditionReason
from cclh.clients import tls
from cclh.operator import config
from cclh.operator.incidents import notification_formats
from cclh.operator.incidents.status_writer import IncidentStatusWriter
from cclh.operator.runtime import metrics
from cclh.utils.secret_files import read_secret

# Guesses: the delay before each retry, and the timeout of a request.
RETRY_SECONDS = (5, 15, 45, 120, 300)
_TIMEOUT_SECONDS = 10
_RETRYABLE_STATUSES = (408, 429, 500, 502, 503)


def create_pending_deliveries(
    webhooks: Sequence[config.WebhookSettings], now: datetime
) -> list[DeliveryStatus]:
    """Return a Pending delivery status for each of `webhooks`."""
    return [
        DeliveryStatus(name=webhook.name, state=DeliveryState.PENDING, time=now)
        for webhook in webhooks
    ]


def queue_resolution(
    writer: IncidentStatusWriter, webhooks: Sequence[config.WebhookSettings]
) -> None:
    """Queue the resolution for each of `webhooks` that has not received it."""
    deliveries = writer.status.resolution_notifications
    notified_names = {delivery.name for delivery in deliveries}
    deliveries += create_pending_deliveries(
        [webhook for webhook in webhooks if webhook.name not in notified_names], writer.clock()
    )


def cancel_resolution(status: IncidentStatus) -> None:
    """Remove the unsent resolutions of an incident whose alerts are firing again."""
    status.resolution_notifications = [
        delivery
        for delivery in status.resolution_notifications
        if delivery.state is not DeliveryState.PENDING
    ]


def deliver_notifications(
    writer: IncidentStatusWriter,
    webhooks: Sequence[config.WebhookSettings],
    related: Sequence[NamespacedName] = (),
) -> list[datetime | None]:
    """Send the incident's notifications that are due, and return each one's retry time or None.

    `related` lists the other incidents with the same `status.commonCause`.
    """
    return _send_due_deliveries(
        writer, webhooks, writer.status.notifications, notification_formats.FORMATS, related
    )


def deliver_resolution(
    writer: IncidentStatusWriter,
    webhooks: Sequence[config.WebhookSettings],
    related: Sequence[NamespacedName] = (),
) -> list[datetime | None]:
    """As `deliver_notifications`, for the resolution. A webhook receives its diagnosis first."""
    status = writer.status
    waiting_names = {
        delivery.name
        for delivery in status.notifications
        if delivery.state is DeliveryState.PENDING
    }
    deliveries = [
        delivery
        for delivery in status.resolution_notifications
        if delivery.name not in waiting_names
    ]
    return _send_due_deliveries(
        writer, webhooks, deliveries, notification_formats.RESOLUTION_FORMATS, related
    )


def _send_due_deliveries(
    writer: IncidentStatusWriter,
    webhooks: Sequence[config.WebhookSettings],
    deliveries: Sequence[DeliveryStatus],
    payload_builders: Mapping[str, notification_formats.PayloadBuilder],
    related: Sequence[NamespacedName],
) -> list[datetime | None]:
    webhooks_by_name = {webhook.name: webhook for webhook in webhooks}
    for delivery in deliveries:
        if delivery.state is DeliveryState.SENDING:
            _set_delivery_state(
                writer, delivery, DeliveryState.UNKNOWN, "the operator stopped while sending"
            )
        elif delivery.state is not DeliveryState.PENDING:
            continue
        elif delivery.name not in webhooks_by_name:
            _set_delivery_state(
                writer, delivery, DeliveryState.FAILED, "the webhook is no longer configured"
            )
        elif delivery.retry_at is None or delivery.retry_at <= writer.clock():
            delivery.state, delivery.time = DeliveryState.SENDING, writer.clock()
            delivery.attempts += 1
            writer.save_status()
            webhook = webhooks_by_name[delivery.name]
            body = payload_builders[webhook.format](writer.incident, related)
            _set_delivery_state(writer, delivery, *_post_notification(webhook, body))
    return [delivery.retry_at for delivery in deliveries]


def _set_delivery_state(
    writer: IncidentStatusWriter,
    delivery: DeliveryStatus,
    state: DeliveryState,
    message: str,
) -> None:
    """Save the result of an attempt. Pending schedules a retry, or fails if none is left."""
    if state is DeliveryState.PENDING and delivery.attempts > len(RETRY_SECONDS):
        state = DeliveryState.FAILED
    delivery.state, delivery.message = state, message
    delivery.time, delivery.retry_at = writer.clock(), None
    if state is DeliveryState.PENDING:
        delivery.retry_at = writer.clock() + timedelta(seconds=RETRY_SECONDS[delivery.attempts - 1])
    elif state is DeliveryState.SENT:
        metrics.SENT_NOTIFICATIONS.inc()
        writer.record_event(ConditionReason.NOTIFIED, f"Sent to {delivery.name}.", is_normal=True)
    else:
        metrics.UNDELIVERED_NOTIFICATIONS.inc()
        writer.record_event(
            ConditionReason.NOTIFICATION_FAILED, f"{delivery.name}: {message}", is_normal=False
        )
    writer.save_status()


def _post_notification(
    webhook: config.WebhookSettings, body: dict[str, Any]
) -> tuple[DeliveryState, str]:
    """POST `body` to `webhook`, and return the delivery state and a message.

    The URL is a secret, so the message quotes neither the client's exception nor the response.
    """
    try:
        url = read_secret(webhook.secret_dir, "url")
        headers = {}
        if (webhook.secret_dir / "token").exists():
            headers["Authorization"] = f"Bearer {read_secret(webhook.secret_dir, 'token')}"
        with requests.Session() as session:
            session.mount("https://", tls.NonStrictTlsAdapter())
            with session.post(
                url,
                json=body,
                headers=headers,
                timeout=_TIMEOUT_SECONDS,
                allow_redirects=False,
                stream=True,
            ) as response:
                status_code = response.status_code
    except errors.InputError as error:
        return DeliveryState.PENDING, str(error)
    except ValueError:
        return DeliveryState.FAILED, "the Secret's url or token is malformed"
    except requests.RequestException as error:
        if _is_connection_failure(error):
            return DeliveryState.PENDING, f"no connection could be made ({type(error).__name__})"
        return DeliveryState.UNKNOWN, f"the request got no response ({type(error).__name__})"
    if 200 <= status_code < 300:
        state = DeliveryState.SENT
    elif status_code == 504:  # The gateway may have forwarded the request.
        state = DeliveryState.UNKNOWN
    else:
        state = (
            DeliveryState.PENDING if status_code in _RETRYABLE_STATUSES else DeliveryState.FAILED
        )
    return state, f"the webhook returned HTTP {status_code}"


def _is_connection_failure(error: requests.RequestException) -> bool:
    """Whether `error` occurred before the request was sent.

    urllib3 wraps both connection errors and TLS errors in MaxRetryError. A TLS error can also occur
    while reading the response, so only a failed certificate check counts.
    """
    match error.args:
        case [urllib3.exceptions.MaxRetryError(reason=urllib3.exceptions.SSLError(args=causes))]:
            return any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes)
        case [urllib3.exceptions.MaxRetryError()]:
            return True
    return False
