"""`orchestra wrap`: run a coding agent through a proxy of its own."""

from __future__ import annotations

import logging
import os
import signal
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Literal

import typer

from orchestra.cli.common import ModelOption, new_app, report
from orchestra.cli.proxy import HoldoutOption, KeepDaysOption, StateOption
from orchestra.cli.session_options import (
    CacheReadPriceOption,
    CacheWritePriceOption,
    InputPriceOption,
    OutputPriceOption,
    TargetOption,
    TriggerOption,
)
from orchestra.proxy.serving import Proxy
from orchestra.proxy.totals import dashboard_hint, summary
from orchestra.proxy.wrapping import find_client, run_client
from orchestra_agents.coding.session import Policy, PriceList
from orchestra_agents.coding.session.folder_store import KEEP_DAYS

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
    holdout: HoldoutOption = 0,
    input_price: InputPriceOption = None,
    cache_read_price: CacheReadPriceOption = None,
    cache_write_price: CacheWritePriceOption = None,
    output_price: OutputPriceOption = None,
) -> int:
    """Run Claude Code, Codex or opencode with its context compacted, and say what that saved."""
    program = find_client(client)
    policy = replace(Policy.of(trigger, target), holdout=holdout)
    prices = PriceList(input_price, cache_read_price, cache_write_price, output_price)
    proxy = Proxy(policy, state, keep_days=keep_days, model=model, prices=prices)
    logging.disable()  # the client owns the terminal; events go to the summary and the traces
    status = run_client(client, program, arguments or [], proxy, report)
    with suppress(OSError):  # the terminal may be gone
        report(*summary(proxy.totals), *dashboard_hint(proxy.totals, state))
    if status < 0:  # end as the client did, so that a calling script sees the signal
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status
