"""Limit the size of request bodies."""

from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import JSONResponse
from starlette.status import HTTP_413_CONTENT_TOO_LARGE
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class UploadLimitMiddleware:
    """Apply Starlette's body limit, and replace its response with JSON that states the limit.

    An exception handler cannot do this: if `Content-Length` exceeds the limit, Starlette discards
    the application's response and sends plain text.
    """

    def __init__(self, app: ASGIApp, max_upload_bytes: int) -> None:
        self._limited_app = RequestBodyLimitMiddleware(app, max_upload_bytes)
        self._error_detail = (
            f"The upload exceeds the limit of {max_upload_bytes / 1e6:,g} MB. "
            "To raise the limit, start the server with --upload-mb."
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal is_replaced
            if message.get("status") == HTTP_413_CONTENT_TOO_LARGE:
                is_replaced = True
                response = JSONResponse({"detail": self._error_detail}, HTTP_413_CONTENT_TOO_LARGE)
                await response(scope, receive, send)
            elif not is_replaced:
                await send(message)

        await self._limited_app(scope, receive, send_or_replace)
