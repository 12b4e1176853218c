"""Collects a snapshot from a live cluster, with the user's own credentials."""

import functools
from collections.abc import Callable
from datetime import UTC, datetime

from cclh.collectors import snapshot_collector, window_widening
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.live.backends import Backends, resolve_backends
from cclh.collectors.live.options import ConnectionOptions
from cclh.snapshot.tables import Snapshot
from cclh.utils.time_parsing import parse_time

type Reporter = Callable[[str], None]


def _discard_message(message: str) -> None:
    pass


def collect_live_snapshot(
    options: ConnectionOptions,
    namespace: str | None,
    *,
    onset: str | None = None,
    end: str | None = None,
    selector: str | None = None,
    option_prefix: str = "--",
    report_progress: Reporter = _discard_message,
    report_origin: Reporter = _discard_message,
    report_warning: Reporter = _discard_message,
) -> Snapshot:
    """Return a masked snapshot of `namespace` (None: the context's), or raise `CclhError`.

    `onset`, `end` and `selector` have the formats of the command-line options. `report_progress`
    receives a sentence at the start of each stage; see `report_backends` for the other callbacks,
    and `build_request` for `option_prefix`.
    """
    namespace = options.resolve_namespace(namespace)
    request = build_request(namespace, onset, end, selector, option_prefix)
    report_progress("Finding the backends")
    backends = resolve_backends(options, request)
    report_backends(backends, report_origin, report_warning)
    report_progress("Collecting objects, metrics, traces and logs")
    return collect_from_backends(backends, request)


def report_backends(backends: Backends, report_origin: Reporter, report_warning: Reporter) -> None:
    """Report each backend taken from an operator, and each that was found but is not usable."""
    for name, origin in backends.origins.items():
        if backends.operator and origin == backends.operator.description:
            report_origin(f"using {backends.describe_origin(name)}")
    for rejection in backends.rejections.values():
        report_warning(f"{rejection.problem}. {rejection.fix}")


def collect_from_backends(backends: Backends, request: CollectionRequest) -> Snapshot:
    """Return a masked snapshot for `request`, with a window that covers an ongoing outage."""
    snapshot = window_widening.collect_from_outage_start(
        functools.partial(snapshot_collector.collect_snapshot, credentials=backends.credentials),
        request,
        backends.settings,
    )
    return backends.explain_missing_sources(snapshot)


def build_request(
    namespace: str,
    onset: str | None = None,
    end: str | None = None,
    selector: str | None = None,
    option_prefix: str = "--",
) -> CollectionRequest:
    """Build the collection request. `namespace` may be a comma-separated list.

    Calls are followed into every namespace that the user's credentials can read. Errors put
    `option_prefix` before the names `onset` and `end`.
    """
    now = datetime.now(UTC)
    first_namespace, *other_namespaces = (name.strip() for name in namespace.split(","))
    times = (
        parse_time(f"{option_prefix}onset", onset, now),
        parse_time(f"{option_prefix}end", end, now),
    )
    return CollectionRequest(
        first_namespace, *times, selector, tuple(other_namespaces), reachable_namespaces=None
    )
