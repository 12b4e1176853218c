"""The HTTP endpoint for Alertmanager's webhook.

Alertmanager retries only on 5xx, so every transient failure returns 503, and 200 is returned only
after the API server has stored the alerts.
"""

import asyncio
import logging
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Annotated, Literal

import pydantic
from aiohttp import web
from pydantic import Field

from cclh import errors
from cclh.api.meta import NAMESPACE_PATTERN
from cclh.operator import config
from cclh.operator.alerts import grouping
from cclh.operator.alerts.incident_creator import IncidentCreator
from cclh.operator.alerts.symptom_labels import derive_symptom
from cclh.operator.runtime import metrics
from cclh.utils import bearer_auth, masking
from cclh.utils.secret_files import read_secret
from cclh.utils.text import sanitize_text

PATH = "/alertmanager"
MAX_BODY_BYTES = 16 * 2**20  # A guess; it fits about 20,000 alerts.
_MAX_NAME_LENGTH = 100  # A guess. It bounds the size of the incident's annotation.

_Timestamp = Annotated[pydantic.AwareDatetime, Field(lt=datetime(9000, 1, 1, tzinfo=UTC))]

logger = logging.getLogger(__name__)


class Alert(pydantic.BaseModel):
    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    starts_at: _Timestamp = Field(alias="startsAt")
    ends_at: _Timestamp | None = Field(default=None, alias="endsAt")


class WebhookPayload(pydantic.BaseModel):
    alerts: list[Alert] = Field(fail_fast=True)


def parse_webhook_payload(
    content: bytes, namespace_label: str
) -> dict[str, list[grouping.AlertRecord]]:
    """Parse the webhook body `content` into alert records, keyed by their `namespace_label`.

    Of an alert's text, only its masked name and its symptom are later stored. Raises InputError if
    `content` is not a webhook payload.
    """
    try:
        alerts = WebhookPayload.model_validate_json(content).alerts
    except pydantic.ValidationError as error:
        raise errors.InputError(
            f"invalid webhook payload: {errors.format_validation_error(error)}"
        ) from error
    names = {alert.labels.get("alertname", "") for alert in alerts}
    display_names = {name: sanitize_text(name)[:_MAX_NAME_LENGTH] or "unnamed" for name in names}
    records = defaultdict(list)
    for alert in alerts:
        start, namespace = alert.starts_at, alert.labels.get(namespace_label, "")
        records[namespace].append(
            grouping.AlertRecord(
                identity=repr(sorted(alert.labels.items())),
                name=display_names[alert.labels.get("alertname", "")],
                start=start,
                end=max(alert.ends_at or start, start) if alert.status == "resolved" else None,
                severity=alert.labels.get("severity", "").lower(),
                symptom=derive_symptom(alert.labels, namespace),
            )
        )
    return records


class AlertmanagerWebhook:
    """Authenticates webhook requests and stores their alerts in incidents."""

    def __init__(self, settings: config.AlertSettings, incident_creator: IncidentCreator) -> None:
        self._settings = settings
        self._incident_creator = incident_creator
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="alerts")

    def build_route(self) -> web.RouteDef:
        return web.post(PATH, self._handle_request)

    async def _handle_request(self, request: web.Request) -> web.Response:
        self._authenticate_request(request)
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
        content = await request.clone(client_max_size=MAX_BODY_BYTES).read()
        try:
            counts = await self._record_payload(content)
        except errors.InputError as error:
            raise web.HTTPBadRequest(text=masking.mask_text(f"{error}\n")) from error
        except errors.BackendError as error:
            logger.error("alerts could not be stored: %s", error)
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from error
        return web.json_response(counts)

    def _authenticate_request(self, request: web.Request) -> None:
        if self._settings.secret_dir is None:
            raise web.HTTPNotFound(
                text="the webhook is disabled; set the chart's alerts.secretName\n"
            )
        try:
            token = read_secret(self._settings.secret_dir, "token")
        except errors.InputError as error:
            logger.error("cannot authenticate alerts: %s", error)
            raise web.HTTPServiceUnavailable(text="the operator has no token yet\n") from error
        if not bearer_auth.is_token_valid(request.headers.get("Authorization", ""), token):
            raise web.HTTPUnauthorized(
                text="the bearer token is missing or wrong\n",
                headers={"WWW-Authenticate": "Bearer"},
            )

    async def _record_payload(self, content: bytes) -> dict[str, int]:
        """Store the alerts in `content`, and return how many were recorded and ignored."""
        parse_future = self._executor.submit(
            parse_webhook_payload, content, self._settings.namespace_label
        )
        counts = {"recorded": 0, "ignored": 0}
        backend_error = None
        for namespace, records in (await asyncio.wrap_future(parse_future)).items():
            ignored_count = len(records)
            try:
                if NAMESPACE_PATTERN.fullmatch(namespace):
                    ignored_count = await self._incident_creator.record_alerts(
                        namespace, records, "alertmanager"
                    )
            except errors.BackendError as error:
                # Raised later, so that one namespace's error (such as a quota) blocks no other.
                backend_error = error
                continue
            counts["recorded"] += len(records) - ignored_count
            counts["ignored"] += ignored_count
        if backend_error:
            raise backend_error
        for outcome, count in counts.items():
            metrics.ALERTS.labels(outcome).inc(count)
        if counts["ignored"]:
            logger.info(
                "ignored %d alerts that have ended, are over a day old, or name no watched "
                "namespace in the label %r",
                counts["ignored"],
                self._settings.namespace_label,
            )
        return counts
