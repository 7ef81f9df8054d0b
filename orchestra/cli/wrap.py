"""`orchestra wrap`: run a coding agent through a proxy of its own."""

from __future__ import annotations

import logging
import os
import shlex
import signal
from contextlib import suppress
from typing import Annotated, Literal

import typer

from orchestra.cli.common import ModelOption, new_app
from orchestra.cli.proxy import KeepDaysOption, StateOption, TargetOption, TriggerOption, report
from orchestra.proxy.planner import Policy
from orchestra.proxy.serving import Proxy, summary
from orchestra.proxy.state import KEEP_DAYS
from orchestra.proxy.wrapping import find_client, run_client

app = new_app()


@app.command()
def wrap(
    client: Annotated[Literal["claude", "codex", "opencode"], typer.Argument()],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGS]", help="For the client.")
    ] = None,
    trigger: TriggerOption = None,
    target: TargetOption = None,
    state: StateOption = None,
    keep_days: KeepDaysOption = KEEP_DAYS,
    model: ModelOption = "none",
) -> int:
    """Run Claude Code, Codex or opencode with its context compacted, and say what that saved."""
    program = find_client(client)
    proxy = Proxy(Policy.of(trigger, target), state, keep_days=keep_days, model=model)
    logging.disable()  # the terminal is the client's; events are in the summary and the traces
    status = run_client(client, program, arguments or [], proxy, report)
    with suppress(OSError):  # the terminal may be gone
        report(*summary(proxy.totals))
        if proxy.totals.compactions or proxy.totals.events:
            store = f" --store {shlex.quote(str(proxy.traces))}" if state else ""
            report(f"`orchestra trace ui{store}` has the details, under Savings.")
    if status < 0:  # end as the client did, so that a calling script sees the signal
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status
