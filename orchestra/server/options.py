"""Who may reach the server, and how much they may ask of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestra.http.loopback import is_loopback
from orchestra_engine.errors import InputError

KEY_VARIABLE = "ORCHESTRA_API_KEY"


@dataclass(frozen=True, kw_only=True)
class Access:
    host: str = "127.0.0.1"
    api_key: str | None = field(default=None, repr=False)
    allowed_hosts: Sequence[str] = ()
    allowed_origins: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.api_key and not is_loopback(self.host):
            raise InputError(
                f"Other machines can reach the address {self.host!r}, so it needs an API key. "
                f"Set {KEY_VARIABLE}, or listen on 127.0.0.1."
            )
        if self.api_key and not all("!" <= character <= "~" for character in self.api_key):
            raise InputError(
                f"{KEY_VARIABLE} holds a space, a line break or a character beyond ASCII, which "
                "clients cannot send. Choose a key without one."
            )


@dataclass(frozen=True, kw_only=True)
class ServerLimits:
    body_mib: int = 32
    nesting: int = 100
    requests: int = 256
    """The limit on requests, running and waiting together."""
    upload_seconds: float = 60
    run_seconds: float = 600
    drain_seconds: float = 30

    @property
    def body_bytes(self) -> int:
        return self.body_mib * 2**20
