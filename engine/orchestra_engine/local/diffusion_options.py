"""How a diffusion checkpoint is denoised. This module imports without the `local` extra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field, PositiveInt

from orchestra_engine.errors import InputError
from orchestra_engine.settings import read_variables

RULES = ("threshold", "entropy_bound", "steps")


class DiffusionOptions(BaseModel):
    """A field that is None comes from its `ORCHESTRA_*` variable, or else the family's default."""

    variant: str | None = None
    """Which way to run a checkpoint that has several."""
    block_size: PositiveInt | None = None
    """The tokens in a block."""
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None
    """A pass accepts every token that is this probable."""
    entropy_bound: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """A pass accepts the surest tokens up to this sum of entropies, in nats."""
    steps: PositiveInt | None = None
    """The most passes for a block."""
    revise: bool | None = None
    """Whether doubtful tokens are masked and written again, once in each block."""
    fit_gap: bool | None = None
    """False fills a middle with exactly `max_tokens` tokens."""


def choose_options(
    model: str, options: DiffusionOptions, variants: Sequence[str] = ()
) -> DiffusionOptions:
    """Returns the options given in code, with the unset ones read from the environment."""
    given = options.model_dump(include=set(DiffusionOptions.model_fields), exclude_none=True)
    if given.keys() & RULES:  # a rule given in code replaces any rule of the environment's
        given = dict.fromkeys(RULES) | given
    chosen = read_variables(DiffusionOptions, **given)
    if chosen.variant not in (None, *variants):
        remedy = " or ".join(variants) or "none"
        raise InputError(f"{model} has no variant {chosen.variant!r}. Give {remedy}.")
    return chosen
