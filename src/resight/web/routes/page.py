"""The HTTP routes that serve the web page: its HTML, scripts and style sheets.

The URL of a script or style sheet contains a hash of all of them. A browser can therefore cache
them indefinitely, and never combines the files of two releases.
"""

import hashlib
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse
from jinja2 import Template

_STATIC_DIRECTORY = Path(__file__).parents[1] / "static"
# `mimetypes` is not used, because the Windows registry can specify other types.
_MEDIA_TYPE_BY_SUFFIX = {".js": "text/javascript", ".css": "text/css"}
_IMMUTABLE_HEADERS = {"Cache-Control": "private, max-age=31536000, immutable"}


def create_router() -> APIRouter:
    """Return the router of /, /docs and /static."""
    router = APIRouter(include_in_schema=False)
    assets = {
        path.relative_to(_STATIC_DIRECTORY).as_posix(): path.read_bytes()
        for path in sorted(_STATIC_DIRECTORY.rglob("*"))
        if path.suffix in _MEDIA_TYPE_BY_SUFFIX
    }
    prefix = "/static/" + hashlib.sha256(repr(assets).encode()).hexdigest()[:16]
    template = Template((_STATIC_DIRECTORY / "index.html").read_text("utf-8"), autoescape=True)
    module_names = [name for name in assets if name.endswith(".js")]
    page_html = template.render(prefix=prefix, module_names=module_names)

    @router.get("/")
    @router.get("/docs")
    async def get_page() -> HTMLResponse:
        return HTMLResponse(page_html)

    @router.get(prefix + "/{name:path}")
    async def get_asset(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404)
        media_type = _MEDIA_TYPE_BY_SUFFIX[Path(name).suffix]
        return Response(assets[name], headers=_IMMUTABLE_HEADERS, media_type=media_type)

    return router
