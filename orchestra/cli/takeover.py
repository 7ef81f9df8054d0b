"""`orchestra takeover`: relay a provider's API, and learn to answer the calls that recur."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from orchestra.cli.common import new_app, report
from orchestra.http.serving import RelayServer, in_thread, wait_for_signal
from orchestra.http.upstream import Upstream
from orchestra.runtime import Orchestra
from orchestra.takeover import Takeover
from orchestra.takeover.callers import Callers
from orchestra.takeover.exchange import TakeoverRequest
from orchestra.takeover.store import KEEP_DAYS
from orchestra_engine.slots import DEFAULT_BACKBONE

app = new_app()


@app.command()
def takeover(
    upstream: Annotated[str, typer.Option(help="Each request's path is appended to this URL.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8788,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for recordings and skills.")
    ] = None,
    error_rate: Annotated[
        float, typer.Option(help="The share of local answers that may differ, from 0.001 to 0.5.")
    ] = 0.05,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Learn and measure, but never answer.")
    ] = False,
    keep_days: Annotated[
        float, typer.Option(help="Delete recordings after this long.")
    ] = KEEP_DAYS,
    backbone: Annotated[
        str, typer.Option(help="The ModernBERT encoder to teach: a hub id or a folder.")
    ] = DEFAULT_BACKBONE,
) -> None:
    """Relay Chat Completions, Responses and Anthropic Messages, and answer what has been learnt."""
    provider, server = Upstream(upstream), RelayServer("takeover")
    url = server.listen(provider, port)

    @asynccontextmanager
    async def serving(loop: Takeover) -> AsyncIterator[None]:
        async with (
            Orchestra("none", "none") as orchestra,
            server.serving(partial(TakeoverRequest, loop, orchestra, Callers())),
        ):
            yield

    with (
        Takeover(
            state, error_rate=error_rate, shadow=shadow, keep_days=keep_days, backbone=backbone
        ) as loop,
        in_thread(serving(loop)),
    ):
        wait_for_signal(lambda: report(f"Relaying {url} to {provider.host}. Ctrl-C stops it."))
