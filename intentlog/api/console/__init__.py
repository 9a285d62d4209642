"""The console: static files that call the same API as any client. They hold nothing secret."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from intentlog.protocol.errors import NotFound

router = APIRouter(include_in_schema=False)

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_STATIC = Path(__file__).parent / "static"
# Read once, so that no name from a request ever reaches the file system.
_FILES = {
    path.relative_to(_STATIC).as_posix(): (path.read_bytes(), _MEDIA_TYPES[path.suffix])
    for path in _STATIC.rglob("*")
    if path.suffix in _MEDIA_TYPES
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, no string can become markup or script, even through a bug of ours.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",  # So that an upgrade never meets a module of the last version.
}


@router.get("/")
@router.get("/console")
async def to_console() -> Response:
    return RedirectResponse("console/")  # Relative, like its every URL: a proxy may add a prefix.


@router.get("/console/")
async def get_page() -> Response:
    return await get_file("index.html")


@router.get("/console/{name:path}")
async def get_file(name: str) -> Response:
    if name not in _FILES:
        raise NotFound("The console has no such file. It is at /console/.")
    content, media_type = _FILES[name]
    return Response(content, headers=_HEADERS, media_type=media_type)
