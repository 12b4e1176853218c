"""The request metrics of HTTP and gRPC middleware and of ingress controllers."""

from tests.support.metric_series import (
    WEB,
    make_counter,
    make_request_series,
    make_series,
    make_status_labels,
)

STATUS = make_status_labels("status", "404", "502")
CODE = make_status_labels("code", "404", "502")
GRPC = make_status_labels("grpc_code", "NotFound", "DeadlineExceeded")
GENERIC_HISTOGRAM = "http_request_duration_seconds"
INGRESS_NGINX = "nginx_ingress_controller_request_duration_seconds"
TRAEFIK = "traefik_service_request_duration_seconds"
CONTROLLER = {"namespace": "ingress", "pod": "controller-1", "service": "controller-metrics"}


def make_fastapi_series():
    """Yield a counter with grouped statuses, and a histogram that has no status."""
    yield from make_request_series(GENERIC_HISTOGRAM, WEB, {"handler": "/"}, {"handler": "/buy"})
    yield make_series("http_requests_total", WEB | {"status": "2xx"}, make_counter(8, 6))
    yield make_series("http_requests_total", WEB | {"status": "5xx"}, make_counter(0, 2))


def make_proxy_series(histogram, labels, outcomes):
    count = {
        INGRESS_NGINX: "nginx_ingress_controller_requests",
        TRAEFIK: "traefik_service_requests_total",
    }[histogram]
    return list(make_request_series(histogram, labels, **outcomes, count=count))


MIDDLEWARE_SOURCES = {  # prefix: entity, peer, series
    "micrometer_client": (
        "web-1",
        "db",
        make_request_series(
            "http_client_requests_seconds",
            WEB | {"client_name": "db"},
            **make_status_labels("status", "404", "CLIENT_ERROR"),
        ),
    ),
    "micrometer_grpc_server": (
        "web-1",
        None,
        make_request_series(
            "grpc_server_processing_duration_seconds",
            WEB,
            **make_status_labels("statusCode", "NOT_FOUND", "INTERNAL"),
        ),
    ),
    "flask_server": (
        "web-1",
        None,
        make_request_series("flask_http_request_duration_seconds", WEB, **STATUS),
    ),
    "django_server": (
        "web-1",
        None,
        make_request_series(
            "django_http_requests_latency_seconds_by_view_method",
            WEB,
            **STATUS,
            count="django_http_responses_total_by_status_total",
        ),
    ),
    "middleware_server": ("web-1", None, make_fastapi_series()),
    "grpc_server": (
        "web-1",
        None,
        make_request_series(
            "grpc_server_handling_seconds", WEB, **GRPC, count="grpc_server_handled_total"
        ),
    ),
    "grpc_client": (
        "web-1",
        "*",
        make_request_series(
            "grpc_client_handling_seconds", WEB, **GRPC, count="grpc_client_handled_total"
        ),
    ),
    "ingress_nginx_server": (
        "web",
        None,
        make_proxy_series(
            INGRESS_NGINX,
            CONTROLLER | {"exported_namespace": "shop", "exported_service": "web"},
            STATUS,
        ),
    ),
    "traefik_server": (
        "web",
        None,
        make_proxy_series(TRAEFIK, {"service": "shop-web-http-alt@kubernetes"}, CODE)
        + make_proxy_series(TRAEFIK, {"service": "shop-dev-web-80@kubernetes"}, CODE),
    ),
}
