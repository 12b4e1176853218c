"""`cclh diagnose --all-namespaces`: prints one line for each namespace."""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from cclh.api.diagnosis import MAX_DATA_ISSUES, DataIssue, DataIssueReason, Verdict
from cclh.api.enums import SourceName
from cclh.api.meta import MAX_NAMESPACES
from cclh.api.reasons import ConditionReason
from cclh.cli import cluster_options, common
from cclh.cli.diagnosis_pool import DiagnosisResult, open_diagnoser
from cclh.collectors.core.request import CollectionRequest
from cclh.collectors.live import all_namespaces, collection
from cclh.collectors.live.backends import Backends, resolve_backends
from cclh.collectors.live.options import ConnectionOptions
from cclh.diagnosis.error_messages.catalog import ErrorCatalog
from cclh.errors import CclhError
from cclh.utils.text import sanitize_text

_STATUS_WIDTH = len("PrometheusUnavailable")  # derived: the longest verdict or common reason
# A guess at what takes half a minute. With more, only unhealthy namespaces are collected whole.
MAX_UNSCREENED_NAMESPACES = 20
_UNREAD_MESSAGE = "Traces and logs were not read; --namespace reads them."


def diagnose_all_namespaces(
    options: ConnectionOptions,
    model_path: Path | None,
    catalog: ErrorCatalog,
    output: common.OutputFormat,
    *,
    onset: str | None,
    end: str | None,
    selector: str | None,
) -> None:
    """Print each namespace's result. Then raises CclhError if any with pods has no diagnosis."""
    template = collection.build_request("default", onset, end, selector)
    template.resolve_period(
        options.load_settings().window, datetime.now(UTC)
    )  # validates the times
    if not (names := all_namespaces.list_namespaces(options)):
        return
    requests = [dataclasses.replace(template, namespace=name) for name in names]
    probe_request = dataclasses.replace(
        requests[0], other_namespaces=tuple(names[1:MAX_NAMESPACES])
    )
    backends = resolve_backends(options, probe_request)
    collection.report_backends(backends, cluster_options.print_note, cluster_options.print_warning)
    name_width, failure_count = max(map(len, names)), 0
    results = _diagnose_requests(backends, requests, model_path, catalog)
    for name, result in zip(names, results, strict=True):
        if isinstance(result, CclhError) and result.reason != ConditionReason.EMPTY_NAMESPACE:
            failure_count += 1
        is_json = output is common.OutputFormat.JSON
        line = _format_json(name, result) if is_json else _format_text(name, result, name_width)
        print(line, flush=True)
    if failure_count:
        raise CclhError(f"{failure_count} of {len(names)} namespaces could not be diagnosed")


def _diagnose_requests(
    backends: Backends,
    requests: Sequence[CollectionRequest],
    model_path: Path | None,
    catalog: ErrorCatalog,
) -> Iterator[DiagnosisResult]:
    """Yield the result of each of `requests`, in order."""
    is_screened = len(requests) > MAX_UNSCREENED_NAMESPACES
    windows = all_namespaces.collect_shared_windows(backends, requests if is_screened else [])
    with ThreadPoolExecutor(1) as executor:
        # The first window makes the requests for all, while the model is loaded.
        first_window = executor.submit(lambda: list(itertools.islice(windows, 1)))
        with open_diagnoser(model_path, catalog, len(requests)) as diagnose_snapshots:
            first_results = diagnose_snapshots(itertools.chain(first_window.result(), windows))
            # Both are lazy, so an unhealthy namespace is collected while the next are screened.
            results, lookahead = itertools.tee(
                map(_finalize_result, first_results) if is_screened else [None] * len(requests)
            )
            snapshots = all_namespaces.collect_namespaces(
                backends, itertools.compress(requests, (result is None for result in lookahead))
            )
            for result in results:
                yield result or next(diagnose_snapshots([next(snapshots)]))


def _finalize_result(result: DiagnosisResult) -> DiagnosisResult | None:
    """Return None unless the namespace is empty, or healthy by its metrics and objects."""
    if isinstance(result, CclhError):
        return result if result.reason == ConditionReason.EMPTY_NAMESPACE else None
    if result.verdict is not Verdict.NO_ANOMALY:
        return None
    issues = [
        DataIssue(
            source=name,
            reason=DataIssueReason.SOURCE_UNAVAILABLE,
            message=_UNREAD_MESSAGE,
            blocking=False,
        )
        for name in (SourceName.TRACES, SourceName.LOGS)
    ]
    update = {
        "summary": f"{result.summary} {_UNREAD_MESSAGE}",
        "data_issues": [*result.data_issues, *issues][:MAX_DATA_ISSUES],
    }
    return result.model_copy(update=update)


def _format_json(namespace: str, result: DiagnosisResult) -> str:
    if isinstance(result, CclhError):
        fields = {"error": {"reason": result.reason, "message": str(result)}}
    else:
        fields = result.model_dump(mode="json")
    return json.dumps({"namespace": namespace, **fields}, separators=(",", ":"))


def _format_text(namespace: str, result: DiagnosisResult, name_width: int) -> str:
    if isinstance(result, CclhError):
        status, message = result.reason, str(result)
    else:
        status, message = result.verdict, result.summary
    return sanitize_text(f"{namespace:{name_width}}  {status:{_STATUS_WIDTH}}  {message}")
