"""A provider's address, and the connections to it."""

from __future__ import annotations

import httpx

from orchestra.http.loopback import is_loopback
from orchestra_engine.errors import InputError


class Upstream:
    """A provider's base URL, and an HTTP client for it.

    Requests made under a ChatGPT login go to `login_url`, because OpenAI serves them elsewhere.
    """

    def __init__(self, url: str, login_url: str | None = None) -> None:
        self.url = _parse(url)
        self.login_url = _parse(login_url) if login_url else self.url
        self._client = _connect(self.url)

    @property
    def host(self) -> str:
        """The host alone, which is safe to show. The rest of a URL may hold a key."""
        return self.url.netloc.decode()

    def locate(self, target: bytes, headers: list[tuple[bytes, bytes]]) -> httpx.URL:
        has_login = any(name == b"chatgpt-account-id" for name, _ in headers)
        base = self.login_url if has_login else self.url
        path, _, query = base.raw_path.partition(b"?")
        if query:
            target += (b"&" if b"?" in target else b"?") + query
        return base.copy_with(raw_path=path.rstrip(b"/") + target)

    async def send(
        self, method: str, target: bytes, headers: list[tuple[bytes, bytes]], body: bytes
    ) -> httpx.Response:
        """Sends a request, and returns the streaming response.

        It adds no header of its own, follows no redirect, and waits as long as the client does.
        """
        request = httpx.Request(method, self.locate(target, headers), headers=headers, content=body)
        request.extensions["timeout"] = {"connect": 30.0}
        return await self._client.send(request, stream=True)

    async def close(self) -> None:
        await self._client.aclose()


def _connect(url: httpx.URL) -> httpx.AsyncClient:
    limits = httpx.Limits(max_connections=None, keepalive_expiry=30)
    try:
        # Given an explicit transport, httpx ignores the environment's HTTP proxies.
        direct = httpx.AsyncHTTPTransport(limits=limits) if is_loopback(url.host) else None
        return httpx.AsyncClient(limits=limits, transport=direct)
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
        raise InputError(
            f"The environment's network settings cannot be used ({type(error).__name__}). Check "
            "HTTPS_PROXY and SSL_CERT_FILE; a SOCKS proxy needs `pip install socksio`."
        ) from error


def _parse(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise InputError(
            "The upstream is not an http or https URL. Give one like https://api.anthropic.com."
        )
    return url
