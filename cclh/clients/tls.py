"""TLS verification that accepts the same certificates as kubectl.

Python sets `VERIFY_X509_STRICT` by default. It requires extensions, such as key usage, that the CAs
of older EKS clusters and of MicroK8s lack. Without the flag, the chain, the validity dates and the
host name are still verified.
"""

import ssl
from typing import Any

import requests.adapters
import urllib3
from urllib3.util import create_urllib3_context, resolve_cert_reqs


def disable_strict_x509(context: ssl.SSLContext) -> ssl.SSLContext:
    """Clear `VERIFY_X509_STRICT` on `context`, and return `context`."""
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def disable_strict_x509_in_pools(manager: urllib3.PoolManager) -> urllib3.PoolManager:
    """Make the HTTPS connections of `manager` use non-strict verification, and return it."""
    # A SOCKS proxy manager has other pool classes, which must not be replaced.
    if manager.pool_classes_by_scheme["https"] is urllib3.HTTPSConnectionPool:
        manager.pool_classes_by_scheme = {**manager.pool_classes_by_scheme, "https": _NonStrictPool}
    return manager


class NonStrictTlsAdapter(requests.adapters.HTTPAdapter):
    """A `requests` adapter with non-strict verification, for direct and proxied connections."""

    def init_poolmanager(self, *args: Any, **options: Any) -> None:
        super().init_poolmanager(*args, **options)
        disable_strict_x509_in_pools(self.poolmanager)

    def proxy_manager_for(self, proxy: str, **options: Any) -> urllib3.PoolManager:
        return disable_strict_x509_in_pools(super().proxy_manager_for(proxy, **options))


class _NonStrictConnection(urllib3.connection.HTTPSConnection):
    def connect(self) -> None:
        # Each connection gets a new context: urllib3 loads certificates into it, which is not
        # thread-safe.
        context = create_urllib3_context(cert_reqs=resolve_cert_reqs(self.cert_reqs))
        if not (self.ca_certs or self.ca_cert_dir or self.ca_cert_data):
            context.load_default_certs()
        self.ssl_context = disable_strict_x509(context)
        super().connect()


class _NonStrictPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _NonStrictConnection
