"""Assemble the FastAPI application from the middleware, the API routes and the static page."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from starlette.exceptions import HTTPException
from starlette.status import HTTP_400_BAD_REQUEST

from resight import errors
from resight.web.routes import clusters, files, media, page, review, scope, search
from resight.web.security import SecurityMiddleware
from resight.web.state import AppState, RecordResponse
from resight.web.upload_limit import UploadLimitMiddleware
from resight.web.uploads import make_storage_error

# The first matching type applies, so a subclass precedes its base class.
_STATUS_BY_ERROR_TYPE = {
    errors.UnknownIdError: 404,
    errors.UsageError: 400,
    errors.MediaError: 422,
    errors.LibraryBusyError: 409,
}


def create_app(
    state: AppState, token: str, require_loopback_host: bool, max_upload_mb: float
) -> FastAPI:
    """Create the application. See `SecurityMiddleware` for `token` and `require_loopback_host`."""

    @asynccontextmanager
    async def delete_uploads_on_shutdown(_: FastAPI) -> AsyncGenerator[None]:
        yield
        state.uploads.close()

    # FastAPI's documentation pages load scripts from another host, so the page renders /docs.
    app = FastAPI(
        title="resight",
        version=version("resight"),
        docs=None,
        lifespan=delete_uploads_on_shutdown,
    )
    # The middleware that is added last runs first, so authentication precedes the size check.
    app.add_middleware(UploadLimitMiddleware, max_upload_bytes=int(max_upload_mb * 1e6))
    app.add_middleware(SecurityMiddleware, token=token, require_loopback_host=require_loopback_host)
    app.include_router(page.create_router())
    app.include_router(search.create_router(state))
    app.include_router(scope.create_router(state))
    app.include_router(media.create_router(state))
    app.include_router(files.create_router(state))
    app.include_router(clusters.create_router(state))
    app.include_router(review.create_router(state))

    @app.exception_handler(errors.ResightError)
    def handle_error(_: Request, error: errors.ResightError) -> RecordResponse:
        # A MediaError's full message could contain the path of an upload's temporary file.
        detail = error.cause if isinstance(error, errors.MediaError) else str(error)
        return RecordResponse({"detail": detail}, _get_http_status(error))

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> Response:
        # FastAPI reports a failure to spool a large upload to disk as a malformed body.
        if isinstance(error.__cause__, OSError) and error.status_code == HTTP_400_BAD_REQUEST:
            error = make_storage_error(error.__cause__)
        return await http_exception_handler(request, error)

    return app


def _get_http_status(error: errors.ResightError) -> int:
    for error_type, status in _STATUS_BY_ERROR_TYPE.items():
        if isinstance(error, error_type):
            return status
    return 500
