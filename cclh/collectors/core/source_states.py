"""Converts the result or the error of a collector to the state of its source."""

from cclh.api.enums import SourceName, TableName
from cclh.collectors.core.result import CollectionResult, build_source
from cclh.errors import BackendError, NoDataError
from cclh.snapshot.tables import Source, SourceState

TABLE_BY_SOURCE: dict[str, TableName] = {
    SourceName.METRICS: TableName.METRICS,
    SourceName.TRACES: TableName.SPANS,
    SourceName.LOGS: TableName.LOGS,
}
_NOT_CONFIGURED_MESSAGES: dict[str, str] = {
    SourceName.METRICS: "no Prometheus is configured or was found: set prometheus.url",
    SourceName.TRACES: "no trace source is configured: set jaeger.url or tempo.url",
}


def describe_source(name: str, collection_result: CollectionResult | None) -> Source:
    """Return the state of the source `name`. A `collection_result` of None means not configured."""
    if collection_result is None:
        message = _NOT_CONFIGURED_MESSAGES[name]
        return Source(name=name, state=SourceState.NOT_CONFIGURED, message=message)
    if collection_result.table.is_empty() and name != SourceName.LOGS:
        table_name = TABLE_BY_SOURCE[name]
        empty_message = (
            f"{collection_result.origin} has no {table_name} of these pods in the window"
        )
        source = build_source(name, empty_message, collection_result.collection_warnings)
        is_empty = not source.has_failed_requests
        return source.model_copy(update={"state": SourceState.UNAVAILABLE, "is_empty": is_empty})
    return collection_result.to_source(name)


def describe_error(name: str, error: BackendError) -> Source:
    is_empty = isinstance(error, NoDataError)
    return Source(name=name, state=SourceState.UNAVAILABLE, message=str(error), is_empty=is_empty)
