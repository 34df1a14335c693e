"""Reject unauthenticated and cross-origin requests, and add security headers to responses."""

import html
import ipaddress
from urllib.parse import SplitResult, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from resight.web.authentication import Authenticator

_HOST_ERROR = "The Host header must be a loopback name. To allow other names, set RESIGHT_TOKEN."
_TOKEN_ERROR = (
    'A valid token is required. Open the link that "resight serve" printed, '
    'or send the header "Authorization: Bearer TOKEN".'
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback IP address or "localhost"."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class SecurityMiddleware:
    """Authenticate requests by `token`, and add security headers to responses.

    With `require_loopback_host`, the `Host` header must name a loopback address.
    """

    def __init__(self, app: ASGIApp, token: str, require_loopback_host: bool) -> None:
        self._app = app
        self._authenticator = Authenticator(token)
        self._require_loopback_host = require_loopback_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        handler = self._intercept_request(Request(scope)) or self._app
        return await handler(scope, receive, send_with_headers)

    def _intercept_request(self, request: Request) -> Response | None:
        """Return an error or a login redirect, or None to pass `request` to the application."""
        host = request.headers.get("host", "")
        # After DNS rebinding, a request still has the other site's name in its Host header.
        if self._require_loopback_host and not is_loopback(_split_url(f"//{host}").hostname or ""):
            return _create_error_response(request, 403, _HOST_ERROR)
        if request.method == "GET" and request.scope["path"] == "/":
            if login_response := self._authenticator.create_login_response(request):
                return login_response
        elif _is_cross_origin(request, host):
            return _create_error_response(request, 403, "Other sites may not use this server.")
        if not self._authenticator.is_authorized(request):
            return _create_error_response(request, 401, _TOKEN_ERROR)
        return None


def _is_cross_origin(request: Request, host: str) -> bool:
    if request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return True
    return _split_url(request.headers.get("origin", f"//{host}")).netloc != host


def _split_url(url: str) -> SplitResult:
    """Split `url`, or return empty components if it is malformed."""
    try:
        return urlsplit(url)
    except ValueError:
        return urlsplit("")


def _create_error_response(request: Request, status: int, detail: str) -> Response:
    if "text/html" in request.headers.get("accept", ""):
        body = f"<!doctype html><title>resight</title><h1>resight</h1><p>{html.escape(detail)}"
        return HTMLResponse(body, status)
    return JSONResponse({"detail": detail}, status)
