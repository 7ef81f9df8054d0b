"""`orchestra proxy`: relay a provider's API, and compact the conversations that pass."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from orchestra.cli.common import ModelOption, new_app, report
from orchestra.cli.session_options import (
    CacheReadPriceOption,
    CacheWritePriceOption,
    InputPriceOption,
    OutputPriceOption,
    TargetOption,
    TriggerOption,
)
from orchestra.http.serving import wait_for_signal
from orchestra.http.upstream import Upstream
from orchestra.proxy.serving import Proxy
from orchestra.proxy.totals import dashboard_hint, summary
from orchestra_agents.coding.session import Policy, PriceList
from orchestra_agents.coding.session.folder_store import KEEP_DAYS

app = new_app()

StateOption = Annotated[
    Path | None, typer.Option(help="The folder for all that is stored, traces included.")
]
HoldoutOption = Annotated[
    float,
    typer.Option(
        metavar="SHARE",
        help="Leave this share of conversations alone, to measure the saving from billed usage.",
    ),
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
    holdout: HoldoutOption = 0,
    input_price: InputPriceOption = None,
    cache_read_price: CacheReadPriceOption = None,
    cache_write_price: CacheWritePriceOption = None,
    output_price: OutputPriceOption = None,
) -> None:
    """Relay Anthropic Messages, Responses and Chat Completions, compacting each conversation."""
    provider = Upstream(upstream)
    policy = replace(Policy.of(trigger, target), holdout=holdout)
    prices = PriceList(input_price, cache_read_price, cache_write_price, output_price)
    relay = Proxy(policy, state, keep_days=keep_days, model=model, prices=prices)
    url = relay.listen(provider, port)
    with relay.running():
        wait_for_signal(lambda: report(f"Relaying {url} to {provider.host}. Ctrl-C stops it."))
    report(*summary(relay.totals), *dashboard_hint(relay.totals, state))
