"""Builds and verifies the URLs of an incident's report and snapshot.

Each URL contains a random token that is stored only in the incident's status. Kubernetes RBAC
therefore controls access, the chart needs no generated Secret, and deleting the incident revokes
the link.
"""

import hmac
import secrets

from cclh.api import incident
from cclh.api.meta import NamespacedName
from cclh.clients.kubernetes.paths import build_resource_path
from cclh.server.settings import ServiceSettings

ROUTE = "/incidents/{namespace}/{name}/{token}"
_SERVICE_PORT = 8080


def create_report_links(service: ServiceSettings, key: NamespacedName) -> incident.ReportLinks:
    """Return links with a new random token for the incident `key`."""
    path = ROUTE.format(**key._asdict(), token=secrets.token_hex(16))
    base_url = service.external_url.rstrip("/") or build_service_url(service)
    return incident.ReportLinks(
        url=f"{base_url}{path}/report.html", api_path=build_proxy_path(service) + path
    )


def build_service_url(service: ServiceSettings) -> str:
    """Return the base URL of `service` for clients inside the cluster."""
    return f"http://{service.name}.{service.namespace}.svc:{_SERVICE_PORT}"


def build_proxy_path(service: ServiceSettings) -> str:
    """Return the base path of `service` on the API server's service proxy."""
    return build_resource_path("v1", "services", service.namespace, f"{service.name}:http", "proxy")


def is_report_token_valid(report: incident.ReportLinks, token: str) -> bool:
    """Whether `token` is the token of `report`, compared in constant time."""
    return hmac.compare_digest(report.api_path.rpartition("/")[2].encode(), token.encode())
