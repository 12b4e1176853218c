"""The fake's HTTP API, with Loki's defaults, limits and error messages."""

import json
import re
import time
from collections import defaultdict
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

from lab.loki import logql, otlp
from lab.loki.logql import BadRequest
from lab.loki.store import SECOND, Entry, LogStore

HOUR = 3600 * SECOND
# Loki's default limits.
MAX_ENTRIES = 5000
MAX_MESSAGE_BYTES = 4 * 2**20  # grpc_server_max_send_msg_size
MAX_RANGE_NANOSECONDS = 721 * HOUR
API_PREFIX = "/loki/api/v1"
DEFAULT_LIMIT = 100
DEFAULT_STEP_COUNT = 250


class LokiServer(ThreadingHTTPServer):
    """Serves one `store`, or a dict of stores by tenant, which acts like `auth_enabled: true`."""

    request_queue_size = 128

    def __init__(
        self,
        address: tuple[str, int],
        store: LogStore | dict[str, LogStore],
        max_entries: int = MAX_ENTRIES,
    ) -> None:
        super().__init__(address, _Handler)
        self.store, self.max_entries = store, max_entries

    def get_store(self, tenant: str | None) -> LogStore | None:
        """Return the store of `tenant`, or None if a tenant is required and missing."""
        if isinstance(self.store, LogStore):
            return self.store
        return self.store.setdefault(tenant, LogStore()) if tenant else None


class _Handler(BaseHTTPRequestHandler):
    server: LokiServer

    def do_GET(self) -> None:
        path, _, query_string = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        try:
            if path == "/ready":
                self.send_text(200, "ready\n")
            elif (store := self.server.get_store(self.headers["X-Scope-OrgID"])) is None:
                self.send_text(401, "no org id\n")
            elif path == "/otlp/v1/logs":
                otlp.ingest_logs(json.loads(body), store)
                self.send_text(204, "")
            elif path == f"{API_PREFIX}/push":
                for stream in json.loads(body)["streams"]:
                    for timestamp, *entry in stream["values"]:
                        store.add_entry(stream["stream"], int(timestamp), *entry)
                self.send_text(204, "")
            elif (
                data := self.run_query(store, path, dict(parse_qsl(f"{query_string}&{body}")))
            ) is None:
                self.send_text(404, "404 page not found\n")
            else:
                response_text = json.dumps({"status": "success", "data": data})
                if len(response_text) >= MAX_MESSAGE_BYTES:
                    sizes = f"{len(response_text)} vs {MAX_MESSAGE_BYTES}"
                    self.send_text(413, f"response larger than the max message size ({sizes})")
                else:
                    self.send_text(200, response_text, "application/json; charset=UTF-8")
        except (BadRequest, ValueError) as error:
            self.send_text(400, str(error))

    do_POST = do_GET

    def run_query(self, store: LogStore, path: str, params: dict[str, str]) -> Any:
        """Return the `data` field of the response for `path`, or None if the path is unknown."""
        end = _parse_timestamp(params["end"]) if "end" in params else time.time_ns()
        start = _parse_timestamp(params["start"]) if "start" in params else end - HOUR
        if end < start:
            raise BadRequest("end timestamp must not be before or equal to start time")
        if end - start > MAX_RANGE_NANOSECONDS:
            minutes, seconds = divmod((end - start) // SECOND, 60)
            raise BadRequest(
                "the query time range exceeds the limit "
                f"(query length: {minutes // 60}h{minutes % 60}m{seconds}s, limit: 30d1h)"
            )
        if path == f"{API_PREFIX}/query_range":
            return self.query_range(store, params, start, end)
        selector = params.get("query") or params.get("match[]") or params.get("match")
        series = store.list_series(
            logql.parse_query(selector) if selector else logql.Query(), start, end
        )
        if path == f"{API_PREFIX}/series":
            return series
        if path == f"{API_PREFIX}/labels":
            return sorted({name for labels in series for name in labels})
        if label := re.fullmatch(rf"{API_PREFIX}/label/(\w+)/values", path):
            return sorted({labels[label[1]] for labels in series if label[1] in labels})
        return None

    def query_range(
        self, store: LogStore, params: dict[str, str], start: int, end: int
    ) -> dict[str, Any]:
        query = logql.parse_query(params.get("query", ""))
        if query.window_seconds:
            step = (
                float(params.get("step", "0").removesuffix("s"))
                or (end - start) // SECOND // DEFAULT_STEP_COUNT
            )
            counts = store.count_entries(query, start, end, int(max(step, 1) * SECOND))
            matrix = [
                {
                    "metric": dict(group),
                    "values": [
                        [timestamp // SECOND, str(line_counts[timestamp])]
                        for timestamp in sorted(line_counts)
                    ],
                }
                for group, line_counts in sorted(counts.items())
                if line_counts
            ]
            return {"resultType": "matrix", "result": matrix, "stats": {}}
        limit = int(params.get("limit", DEFAULT_LIMIT))
        if limit <= 0:
            raise BadRequest("limit must be a positive value")
        if limit > self.server.max_entries:
            raise BadRequest(
                "max entries limit per query exceeded, "
                f"limit > max_entries_limit_per_query ({limit} > {self.server.max_entries})"
            )
        entries = store.list_entries(query, start, end)
        if params.get("direction", "backward").lower() == "backward":
            entries.reverse()
        flags = self.headers.get("X-Loki-Response-Encoding-Flags", "")
        return _build_streams_result(entries[:limit], categorize="categorize-labels" in flags)

    def send_text(
        self, status: int, text: str, content_type: str = "text/plain; charset=utf-8"
    ) -> None:
        body = text.encode()
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _build_streams_result(entries: list[Entry], categorize: bool) -> dict[str, Any]:
    """Group `entries` by labels. With `categorize`, structured metadata stays on each entry."""
    streams = defaultdict(list)
    for entry in entries:
        value: list[Any] = [str(entry.time), entry.line]
        if categorize:
            streams[entry.stream].append([*value, {"structuredMetadata": dict(entry.metadata)}])
        else:
            streams[tuple(entry.labels.items())].append(value)
    result = [{"stream": dict(labels), "values": streams[labels]} for labels in sorted(streams)]
    flags = {"encodingFlags": ["categorize-labels"]} if categorize else {}
    return {"resultType": "streams", **flags, "result": result, "stats": {}}


def _parse_timestamp(text: str) -> int:
    """Parse Unix seconds, Unix nanoseconds or an RFC 3339 time to nanoseconds."""
    if text.isdigit():
        return int(text) * (SECOND if len(text) <= 10 else 1)
    if "T" in text:
        return round(datetime.fromisoformat(text).timestamp() * 10**6) * 1000
    return round(float(text) * 1000) * 10**6
