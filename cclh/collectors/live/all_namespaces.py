"""Collects one snapshot for each namespace of a cluster."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

from cclh.clients import http_session
from cclh.clients.kubernetes import reader
from cclh.clients.kubernetes.kubeconfig import load_credentials
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.incremental_collector import CollectorGroup
from cclh.collectors.live import collection
from cclh.collectors.live.backends import Backends
from cclh.collectors.live.options import ConnectionOptions
from cclh.errors import BackendError
from cclh.snapshot.masking import mask_snapshot
from cclh.snapshot.tables import Snapshot

# A guess. It bounds the snapshots in memory, and each collection has concurrent requests itself.
_CONCURRENT_NAMESPACES = 3
# A guess: the steps in a shared window. For the default window, this is a common scrape interval.
_SHARED_STEP_COUNT = 30


def list_namespaces(options: ConnectionOptions) -> list[str]:
    """Return the sorted names of the cluster's namespaces, or raise `BackendError`."""
    credentials = load_credentials(options.kubeconfig, options.context)
    with credentials.open_session(options.load_settings().limits.timeouts) as api:
        try:
            namespaces = reader.list_objects(api, "namespaces", None, metadata_only=True)
        except http_session.RequestFailed as error:
            if error.status != 403:
                raise
            raise BackendError(
                f"{error.problem}; --all-namespaces needs that permission, and --namespace does not"
            ) from error
    return sorted(namespace["metadata"]["name"] for namespace in namespaces)


def collect_namespaces(
    backends: Backends, requests: Iterable[CollectionRequest]
) -> Iterator[Snapshot | Exception]:
    """Yield the snapshot of each of `requests` in order, or the error of its collection."""

    def collect_namespace(request: CollectionRequest) -> Snapshot | Exception:
        try:
            return collection.collect_from_backends(backends, request)
        except Exception as error:
            return error

    with ThreadPoolExecutor(_CONCURRENT_NAMESPACES) as executor:
        yield from executor.map(collect_namespace, requests, buffersize=_CONCURRENT_NAMESPACES)


def collect_shared_windows(
    backends: Backends, requests: Sequence[CollectionRequest]
) -> Iterator[Snapshot | Exception]:
    """Like `collect_namespaces`, for metrics and objects only, with one set of requests for all.

    All `requests` must have the same times.
    """
    if not requests:
        return
    settings = backends.settings
    period = requests[0].resolve_period(settings.window, datetime.now(UTC))
    step_seconds = max(settings.window.step_seconds, math.ceil(period.seconds / _SHARED_STEP_COUNT))
    group = CollectorGroup(
        settings,
        period.end - period.start,
        step_seconds,
        lambda: backends.credentials or load_credentials(),
        # Latency quantiles take half of the query time, and the mean shows most of their faults.
        reads_buckets=False,
    )
    for collector in [group.add_collector(request) for request in requests]:
        try:
            window = collector.collect_window(period.end)
        except Exception as error:
            yield error
        else:
            yield mask_snapshot(
                replace(window, onset=period.onset and min(period.onset, window.end))
            )
