"""A hosted model's URL, and the API key that belongs to its host."""

from __future__ import annotations

import ipaddress
import os
import posixpath
import re
from dataclasses import dataclass, field

import httpx

from orchestra_engine.errors import InputError
from orchestra_engine.hosted.profiles import HOSTS, ProfileName
from orchestra_engine.settings import read_settings

# A provider's own variable is read for its own host alone, and only over HTTPS.
PROVIDERS = {
    "api.anthropic.com": ("anthropic", "ANTHROPIC_API_KEY"),
    "api.deepseek.com": ("deepseek", "DEEPSEEK_API_KEY"),
    "api.groq.com": ("groq", "GROQ_API_KEY"),
    "api.inceptionlabs.ai": ("inception", "INCEPTION_API_KEY"),
    "api.mistral.ai": ("mistral_ai", "MISTRAL_API_KEY"),
    "api.openai.com": ("openai", "OPENAI_API_KEY"),
    "generativelanguage.googleapis.com": ("gcp.gemini", "GEMINI_API_KEY"),
    "openrouter.ai": ("openrouter", "OPENROUTER_API_KEY"),
}
KEYS_VARIABLE = "ORCHESTRA_API_KEYS"

_SECRET_PARAMETER = re.compile(r"key|token|secret|password|auth|sig|code", re.IGNORECASE)
_HEADER_SAFE = re.compile(r"[\x21-\x7e]+")
_KEY_ENTRY = re.compile(r"(\[[0-9a-f:]+\]|[\w.-]+)(?::(\d{1,5}))?=(.+)", re.IGNORECASE)


@dataclass(frozen=True)
class Endpoint:
    base: httpx.URL
    key: str | None = field(repr=False)
    messages_api: bool = False

    @classmethod
    def of(cls, url: str, api_key: str | None, messages_api: bool = False) -> Endpoint:
        base = _base_url(url)
        key = (_key_from_environment(base, messages_api) if api_key is None else api_key).strip()
        if key and not _HEADER_SAFE.fullmatch(key):
            raise InputError(
                f"The API key for {base.host} holds a space, a line break or a character outside "
                "ASCII. Copy the key again."
            )
        return cls(base, key or None, messages_api)

    @property
    def headers(self) -> dict[str, str]:
        headers = {"authorization": f"Bearer {self.key}"} if self.key else {}
        if self.messages_api:
            headers["anthropic-version"] = "2026-10-21"
            if self.key and not _provider_of(self.base):  # some gateways read only this header
                headers["x-api-key"] = self.key
        return headers

    @property
    def address(self) -> str:
        return self.base.netloc.decode()

    @property
    def origin(self) -> tuple[str, str, int]:
        return _origin(self.base)

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.base.host).is_loopback
        except ValueError:
            return self.base.host == "localhost"

    def url(self, path: str) -> httpx.URL:
        return self.base.copy_with(path=posixpath.normpath(f"{self.base.path}/{path}"))

    def how_to_give_key(self) -> str:
        if provider := _provider_of(self.base):
            return f"Set {provider[1]}, or pass api_key."
        _, host, port = self.origin
        host = f"[{host}]" if ":" in host else host
        return f"Set {KEYS_VARIABLE}={host}:{port}=KEY, or pass api_key."

    def quote(self, text: str) -> str:
        """Shortens a server's text to one line for an error, hiding the key and any part of it."""
        if self.key:
            key = self.key
            text = text.replace(key, "[key]")[:2000]
            # Providers quote a wrong key with its middle starred out, or cut short.
            pieces = {key[start : start + 12] for start in range(len(key) - 11)}
            text = " ".join(
                "[key]" if "***" in word or any(piece in word for piece in pieces) else word
                for word in text.split()
            )
        line = "".join(c for c in " ".join(text[:2000].split()) if c.isprintable())
        return line if len(line) <= 300 else f"{line[:300]}…"


def recognise(model: str, url: str) -> ProfileName | None:
    """Returns the profile that the model's URL implies, if any, without asking the server."""
    parsed = _parse(url)
    is_gateway = model.startswith("claude") and _is_named_by("ANTHROPIC_BASE_URL", parsed)
    if is_gateway or parsed.path.rstrip("/").endswith("/messages"):
        return "anthropic"
    return HOSTS.get(parsed.host)


def _base_url(url: str) -> httpx.URL:
    parsed = _parse(url)
    path = parsed.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/messages")
    return parsed.copy_with(path=path or "/v1", fragment=None)


def _parse(url: str) -> httpx.URL:
    # No message here repeats the URL, which may hold a key.
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or _origin(parsed)[2] > 65535:
        raise InputError(
            "The model's URL is not an http or https address. "
            "Give one such as http://localhost:8080/v1."
        )
    if parsed.userinfo or any(map(_SECRET_PARAMETER.search, parsed.params)):
        raise InputError(
            "The model's URL holds a password or key, and URLs end up in logs. "
            f"Take it out and set {KEYS_VARIABLE}=HOST:PORT=KEY, or pass api_key."
        )
    return parsed


def _origin(url: httpx.URL) -> tuple[str, str, int]:
    return url.scheme, url.host, url.port or (443 if url.scheme == "https" else 80)


def _provider_of(url: httpx.URL) -> tuple[str, str] | None:
    return PROVIDERS.get(url.host) if _origin(url) == ("https", url.host, 443) else None


def _is_named_by(variable: str, url: httpx.URL) -> bool:
    """Whether the environment variable holds a URL of the same server as `url`."""
    try:
        return _origin(httpx.URL(os.environ.get(variable, ""))) == _origin(url)
    except httpx.InvalidURL:
        return False


def _key_from_environment(url: httpx.URL, messages_api: bool) -> str:
    for number, entry in enumerate(read_settings().api_keys.split(","), 1):
        if not entry.strip():
            continue
        match = _KEY_ENTRY.fullmatch(entry.strip())
        if match is None:
            raise InputError(
                f"Entry {number} of {KEYS_VARIABLE} does not name its host. Write HOST=KEY for "
                "HTTPS or HOST:PORT=KEY, with commas between entries."
            )
        if (match[1].strip("[]").lower(), int(match[2] or 443)) == _origin(url)[1:]:
            return match[3]
    provider = _provider_of(url)
    variable = provider[1] if provider else None
    if messages_api and _is_named_by("ANTHROPIC_BASE_URL", url):
        variable = "ANTHROPIC_API_KEY"
    elif _is_named_by("OPENAI_BASE_URL", url):
        variable = "OPENAI_API_KEY"
    elif variable == "OPENAI_API_KEY" and os.environ.get("OPENAI_BASE_URL"):
        return ""  # the pair of variables says that this key is for another server
    return os.environ.get(variable, "") if variable else ""
