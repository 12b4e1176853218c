"""Exchanges the browser's single-use launch code for the URL with the token.

Other local users can read a browser's command line, so the token must not be part of it. These
routes need no token. They bypass `Site.create_handler`, since its error pages contain the token.
"""

import hmac
import time
from collections.abc import Callable

from aiohttp import web

from cclh.console import rendering
from cclh.console.pages.site import Site

CODE_LIFETIME_SECONDS = 60  # a guess: enough for a browser's cold start


class LaunchCode:
    """A secret that is accepted once, within `CODE_LIFETIME_SECONDS`. Not thread-safe."""

    def __init__(self, value: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._value, self._clock = value, clock
        self._deadline, self._is_redeemed = clock() + CODE_LIFETIME_SECONDS, False

    def redeem_value(self, value: str) -> bool:
        """Return whether `value` is this code and is still valid, and if so invalidate it."""
        is_match = hmac.compare_digest(value.encode(errors="replace"), self._value.encode())
        if not is_match or self._is_redeemed or self._clock() > self._deadline:
            return False
        self._is_redeemed = True
        return True


def exchange_code(site: Site, code: LaunchCode | None, request: web.Request) -> web.Response:
    """Redirect to the incident list if `request` has the valid `code`."""
    if code and code.redeem_value(request.match_info["code"]):
        location = site.build_path(namespace=request.query.get("namespace"))
        return web.Response(status=303, headers={"Location": location})
    page = rendering.render_template("launch_error.html.j2", lifetime_seconds=CODE_LIFETIME_SECONDS)
    return web.Response(text=page, status=403, content_type="text/html")
