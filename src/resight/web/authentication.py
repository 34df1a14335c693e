"""Authenticate scripts by a bearer token, and browsers by a session that the token opens."""

import secrets

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

_SECRET_BYTES = 24


def generate_secret() -> str:
    """Return a random, URL-safe credential."""
    return secrets.token_urlsafe(_SECRET_BYTES)


class Authenticator:
    """Check the credentials of requests to one server process.

    A browser sends a cookie to every port of a host, including ports of other local accounts.
    The cookie therefore never holds the token, and alone it grants only the static page. The
    API also requires the `session` query parameter, which the page keeps in `localStorage`,
    scoped to the port. A copied image URL contains that parameter but not the cookie.
    """

    def __init__(self, token: str) -> None:
        self._token = token
        self._cookie_secret = generate_secret()
        self._session_key = generate_secret()

    def create_login_response(self, request: Request) -> Response | None:
        """Return a redirect that opens a session, or None without a valid `token` parameter."""
        if not _matches_secret(request.query_params.get("token", ""), self._token):
            return None
        response = RedirectResponse(f"/?session={self._session_key}")
        response.set_cookie(
            _get_cookie_name(request), self._cookie_secret, httponly=True, samesite="lax"
        )
        return response

    def is_authorized(self, request: Request) -> bool:
        """Return whether `request` has the credentials that its path requires."""
        scheme, _, bearer_token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return _matches_secret(bearer_token, self._token)
        cookie = request.cookies.get(_get_cookie_name(request), "")
        if not _matches_secret(cookie, self._cookie_secret):
            return False
        if _is_static_path(request.scope["path"]):
            return True
        return _matches_secret(request.query_params.get("session", ""), self._session_key)


def _get_cookie_name(request: Request) -> str:
    """Include the port, so that two servers on one host do not overwrite each other's cookie."""
    _, port = request.scope["server"]
    return f"resight-session-{port}"


def _is_static_path(path: str) -> bool:
    return path in ("/", "/docs", "/openapi.json") or path.startswith("/static/")


def _matches_secret(candidate: str, secret: str) -> bool:
    return secrets.compare_digest(candidate.encode(), secret.encode())
