"""Admits only the browser tab that was given the console's URL.

The token is the first segment of every path but those of `launch`. A cookie would also be sent to
every other port of the loopback host.
"""

import hmac
import re

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

# Any port, so that a tunnel works. DNS rebinding needs another host name.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
LAUNCH_SEGMENT = "launch"  # paths below it need no token
HEADERS = {
    # The report's figures position their bars with style attributes, which can load nothing here.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "style-src-attr 'unsafe-inline'; img-src 'self'; connect-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_guard(token: str) -> Middleware:
    """Return a middleware that checks the Host, the origin and the `token` of each request."""

    @web.middleware
    async def check_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if not _LOOPBACK_HOST.fullmatch(host):
            raise web.HTTPForbidden(text="The Host header must name the loopback interface.\n")
        if _is_cross_origin(request, f"http://{host}"):
            raise web.HTTPForbidden(text="Requests from another origin are forbidden.\n")
        first_segment = request.rel_url.raw_path.removeprefix("/").partition("/")[0]
        has_token = hmac.compare_digest(first_segment.encode(errors="replace"), token.encode())
        if not has_token and first_segment != LAUNCH_SEGMENT:
            raise web.HTTPForbidden(
                text="This URL lacks the current token. Open the URL that `cclh ui` printed.\n"
            )
        return await handler(request)

    return check_request


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")


def _is_cross_origin(request: web.Request, origin: str) -> bool:
    """Whether a page of another origin sent `request`, other than by following a link."""
    headers = request.headers
    if headers.get("Origin", origin) != origin:
        return True
    is_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    return headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_link
