"""Sample traces, and a helper that parses the responses of trace backends."""

from datetime import UTC, datetime

from cclh.collectors.core.request import CollectionRequest, Period
from cclh.collectors.inventory.name_index import Inventory, Pod
from cclh.collectors.traces import attribution, span_parser
from tests.support import kubernetes_objects
from tests.support.trace_stores import FakeSpan

START_SECONDS = kubernetes_objects.START.timestamp()
ALL_TIME = Period(datetime(1970, 1, 1, tzinfo=UTC), None, datetime(2100, 1, 1, tzinfo=UTC))
WEB = {"k8s.namespace.name": "shop", "k8s.pod.name": "web-1", "service.name": "web"}
CART = {"k8s.namespace.name": "shop", "k8s.pod.name": "cart-1", "service.name": "basket-api"}


def make_traces(offsets, start_seconds=START_SECONDS, namespace="shop"):
    """Return one trace with a call from web to cart for each of `offsets`, in seconds."""
    scope = {"k8s.namespace.name": namespace}
    return [
        [
            FakeSpan(trace_id, "1", "", start_seconds + offset, WEB | scope),
            FakeSpan(trace_id, "2", "1", start_seconds + offset, CART | scope),
        ]
        for offset in offsets
        for trace_id in [f"{namespace == 'shop':d}{offset:031x}"]
    ]


def parse_to_table(parse_response, response, *services):
    """Parse `response`, and return its span table for an inventory with one pod per service."""
    parser = span_parser.SpanParser({})
    parse_response(response, parser)
    pods = [Pod("shop", f"{service}-1", service) for service in services]
    return attribution.build_span_table(
        parser.to_frame(), Inventory(CollectionRequest("shop"), pods, []), ALL_TIME, 10**6, []
    )


def count_spans(result):
    return dict(result.table["instance"].value_counts().rows())
