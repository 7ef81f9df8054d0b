"""The options that `wrap`, `proxy` and `replay` share, so that they mean the same in each."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from orchestra_agents.coding.session.policy import EXTRA_TOKENS, TRIGGER


def _price(words: str) -> Any:
    return typer.Option(min=0, help=f"Dollars for a million {words}. Default: the model's price.")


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
        help=f"Compact to this many. Default: 40% of --trigger, or {EXTRA_TOKENS[-1]} to "
        f"{EXTRA_TOKENS[0]} beyond the system prompt and your own words.",
    ),
]
InputPriceOption = Annotated[float | None, _price("input tokens")]
CacheReadPriceOption = Annotated[float | None, _price("read from the prompt cache")]
CacheWritePriceOption = Annotated[float | None, _price("new to the prompt cache")]
OutputPriceOption = Annotated[float | None, _price("output tokens")]
