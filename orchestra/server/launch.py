"""Start-up code that must be importable without the `serve` extra."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

import anyio

from orchestra.http.listening import listen
from orchestra.server.options import Access
from orchestra.tracing.store import TraceStore
from orchestra_engine.errors import InputError
from orchestra_engine.settings import read_settings

_EXTRAS = {"serve": ("fastapi", "uvicorn", "prometheus_client"), "ray": ("ray",), "mcp": ("mcp",)}


def serve_dashboard(path: Path | None, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serves the dashboard of a trace store, with no engine. Returns on Ctrl-C or SIGTERM."""
    require_extra("serve")
    from orchestra.server.lifecycle import serve

    access = Access(host=host, api_key=read_settings().api_key)
    with listen(host, port) as listener:
        anyio.run(serve, listener, None, TraceStore(path), access)


def require_extra(extra: str) -> None:
    for module in _EXTRAS[extra]:
        if find_spec(module) is None:
            raise InputError(
                f"This needs {module}, which is not installed. "
                f"Install it with `pip install 'orchestra-dllm[{extra}]'`."
            )
