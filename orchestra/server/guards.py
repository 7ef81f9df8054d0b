"""Checks the Host, Origin and key of every request, before any route sees it."""

from __future__ import annotations

import base64
import secrets

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestra.http.loopback import hostname, is_loopback
from orchestra.server.errors import ApiError
from orchestra.server.options import Access

# Makes a browser ask for the key, as the password, before it shows the dashboard.
_CHALLENGE = {"www-authenticate": 'Basic realm="Orchestra: the API key is the password"'}


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app = app
        self.access = access
        self.hosts = {hostname(host) for host in access.allowed_hosts}
        # Away from loopback the server's names are unknown, and the key stops DNS rebinding.
        self.checks_host = bool(self.hosts) or is_loopback(access.host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        if refusal is None:
            await self.app(scope, receive, send)
        else:
            headers = _CHALLENGE if refusal.status == 401 else None
            await refusal.response(headers)(scope, receive, send)

    def _refusal(self, scope: Scope) -> ApiError | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        # A load balancer probes an address of its own choosing, with no key.
        is_probe = scope["path"] == "/healthz"
        if is_probe and not is_loopback(self.access.host):
            return None
        name = hostname(host)
        if self.checks_host and not is_loopback(name) and name not in self.hosts:
            message = f"This server does not answer to the host {host!r}. See --allow-host."
            return ApiError(403, "host_not_allowed", message)
        if origin not in (None, f"http://{host}", f"https://{host}", *self.access.allowed_origins):
            message = f"Pages from {origin!r} may not call this server. See --allow-origin."
            return ApiError(403, "origin_not_allowed", message)
        key = self.access.api_key
        if key and not is_probe and not secrets.compare_digest(_given_key(headers), key.encode()):
            message = "The API key is missing or wrong. Send `Authorization: Bearer KEY`."
            return ApiError(401, "invalid_api_key", message)
        return None


def _given_key(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode()
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
