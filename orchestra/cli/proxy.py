"""`orchestra proxy`: relay a provider's API, and compact the conversations that pass."""

from __future__ import annotations

import signal
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from orchestra.cli.common import ModelOption, new_app, printable
from orchestra.proxy.planner import ROOMS, TRIGGER, Policy
from orchestra.proxy.serving import Proxy, summary
from orchestra.proxy.state import KEEP_DAYS
from orchestra.proxy.upstream import Upstream

app = new_app()

TriggerOption = Annotated[
    int | None,
    typer.Option(
        min=3, help=f"Always compact above this many tokens. Default: above {TRIGGER}, if it pays."
    ),
]
TargetOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        help=f"Compact to this many. Default: 40% of --trigger, or {ROOMS[0]} beyond "
        "the system prompt and your own words.",
    ),
]
StateOption = Annotated[
    Path | None, typer.Option(help="The folder for all that is stored, traces included.")
]
KeepDaysOption = Annotated[
    float, typer.Option(min=0.000001, help="Delete a thread's state after this long unused.")
]


@app.command()
def proxy(
    upstream: Annotated[str, typer.Option(help="Each request's path is appended to this URL.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8787,
    trigger: TriggerOption = None,
    target: TargetOption = None,
    state: StateOption = None,
    keep_days: KeepDaysOption = KEEP_DAYS,
    model: ModelOption = "none",
) -> None:
    """Relay Anthropic Messages, Responses and Chat Completions, compacting each conversation."""
    provider = Upstream(upstream)
    relay = Proxy(Policy.of(trigger, target), state, keep_days=keep_days, model=model)
    url = relay.listen(provider, port)
    received: list[int] = []
    with relay.running():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: received.append(number))
        report(f"Relaying {url} to {provider.host}. Ctrl-C stops it.")
        while not received:  # a signal that lands on another thread would not end a longer wait
            time.sleep(0.05)
    report(*summary(relay.totals))


def report(*lines: str) -> None:
    for line in lines:
        print(f"orchestra: {printable(line)}", file=sys.stderr, flush=True)
