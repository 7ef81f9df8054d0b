"""The dashboard's static files, under a policy that lets no other script run."""

from __future__ import annotations

import base64
import hashlib
from pathlib import Path

from starlette.responses import FileResponse, Response

from orchestra.server.errors import ApiError

_FOLDER = Path(__file__).parent / "static"
# On Windows `mimetypes` reads the registry, which often calls scripts plain text.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
_FILES = {
    path.relative_to(_FOLDER).as_posix(): path
    for path in _FOLDER.rglob("*")
    if path.suffix in _MEDIA_TYPES
}


def _import_map_digest() -> str:
    """Returns the hash by which the content security policy allows the page's import map.

    An import map can only be inline.
    """
    page = _FILES["index.html"].read_bytes()
    text = page.partition(b'<script type="importmap">')[2].partition(b"</script>")[0]
    return base64.b64encode(hashlib.sha256(text).digest()).decode()


_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'; "
    f"script-src 'self' 'sha256-{_import_map_digest()}'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def static_response(name: str) -> Response:
    if name not in _FILES:
        raise ApiError(404, "unknown_route", "The dashboard has no such file. Reload it.")
    path = _FILES[name]
    return FileResponse(path, headers=_HEADERS, media_type=_MEDIA_TYPES[path.suffix])
