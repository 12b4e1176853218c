"""Watches custom resources with kopf, and adds changed objects to their work queues."""

import asyncio
import logging
import ssl
from collections.abc import Mapping
from typing import Any

import kopf

from cclh import errors
from cclh.api.meta import GROUP, VERSION, CustomResourceKind, NamespacedName
from cclh.clients import tls
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.errors import ApiError
from cclh.clients.kubernetes.kubeconfig import load_credentials
from cclh.operator import config
from cclh.operator.runtime import work_queue

# A guess. Watches are restarted this often, which bounds the delay caused by a dead connection.
WATCH_SECONDS = 30
# A guess: ten minutes in total, after which kopf raises and the kubelet restarts the operator.
_OUTAGE_BACKOFF_SECONDS = (1, 1, 2, *[3] * 200)
# Guesses.
_ACCESS_ATTEMPTS = 30
_ACCESS_RETRY_SECONDS = 2
_PAGE_SIZE = 200
_CONNECT_TIMEOUT_SECONDS = 10
_REQUEST_TIMEOUT_SECONDS = 30
_CLIENT_TIMEOUT_MARGIN_SECONDS = 5

logger = logging.getLogger(__name__)


async def wait_for_access(
    client: resource_client.ResourceClient, settings: config.OperatorConfig
) -> None:
    """Wait until `client` can list its kind in every watched namespace, or raise BackendError.

    Helm creates the CRD, the roles and the pod concurrently, and kopf discovers CRDs only once.
    """
    for attempt in range(1, _ACCESS_ATTEMPTS + 1):
        try:
            for namespace in settings.scopes:
                await asyncio.to_thread(next, client.list_objects(namespace), None)
            return
        except ApiError as error:
            message = f"cannot list {client.kind.plural}; is the CRD installed? {error}"
            if attempt == _ACCESS_ATTEMPTS:
                raise errors.BackendError(message) from error
            logger.warning("%s", message)
            await asyncio.sleep(_ACCESS_RETRY_SECONDS)


async def watch_resources(
    queues: Mapping[CustomResourceKind, work_queue.WorkQueue],
    settings: config.OperatorConfig,
    ready_event: asyncio.Event,
    stop_future: asyncio.Future[None],
) -> None:
    """Feed `queues` until `stop_future` completes or SIGTERM arrives.

    `ready_event` is set once kopf has started.
    """
    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(_get_connection_info)

    async def enqueue_object(
        *, event: kopf.RawEvent, meta: kopf.Meta, param: Any = None, **_: Any
    ) -> None:
        version = None if event["type"] == "DELETED" else meta["resourceVersion"]
        param.add(NamespacedName(meta["namespace"], meta["name"]), version)

    for kind, queue in queues.items():
        selector = (GROUP, VERSION, kind.plural)
        kopf.on.event(*selector, id=kind.plural, param=queue, registry=registry)(enqueue_object)

    kopf_settings = kopf.OperatorSettings()
    kopf_settings.scanning.disabled = True  # Scanning requires a ClusterRole.
    kopf_settings.posting.enabled = False
    kopf_settings.watching.chunk_size = _PAGE_SIZE
    kopf_settings.watching.connect_timeout = _CONNECT_TIMEOUT_SECONDS
    kopf_settings.watching.server_timeout = WATCH_SECONDS
    kopf_settings.watching.client_timeout = WATCH_SECONDS + _CLIENT_TIMEOUT_MARGIN_SECONDS
    kopf_settings.networking.request_timeout = _REQUEST_TIMEOUT_SECONDS
    kopf_settings.networking.error_backoffs = _OUTAGE_BACKOFF_SECONDS
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    await kopf.operator(
        registry=registry,
        settings=kopf_settings,
        standalone=True,
        clusterwide=not settings.watch_namespaces,
        namespaces=settings.watch_namespaces,
        ready_flag=ready_event,
        stop_flag=stop_future,
    )


class _ConnectionInfo(kopf.ConnectionInfo):
    def as_ssl_context(self) -> ssl.SSLContext:
        return tls.disable_strict_x509(super().as_ssl_context())


def _get_connection_info(**_: Any) -> kopf.ConnectionInfo:
    """Return the same credentials as the collectors use. kopf calls this again after a 401."""
    credentials = load_credentials()
    configuration, header = credentials.configuration, credentials.get_authorization_header()
    return _ConnectionInfo(
        server=configuration.host,
        ca_path=configuration.ssl_ca_cert,
        insecure=not configuration.verify_ssl,
        token=header and header.split()[-1],
        certificate_path=configuration.cert_file,
        private_key_path=configuration.key_file,
    )
