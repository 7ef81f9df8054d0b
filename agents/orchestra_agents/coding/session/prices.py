"""What a model's tokens cost, from `genai-prices` or from the user."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass, replace
from functools import lru_cache

from orchestra_agents.coding.session.breakpoints import marks
from orchestra_agents.coding.session.request import ModelRequest
from orchestra_agents.coding.transcripts.dialects import ANTHROPIC
from orchestra_engine.errors import InputError
from orchestra_engine.prices import find_listed_model

DEFAULT_MODEL = "claude-opus-5-6"
"""Claude Code's default model, whose prices are used for a model that is not listed.

Its cache reads are cheap, so a saving is more likely to be understated than overstated.
"""
_HOUR_WRITE = 2.0
"""Anthropic's price for writing to its one-hour cache, relative to an uncached token."""


@dataclass(frozen=True)
class BillingRates:
    """A model's prices, in US dollars per million tokens."""

    input: float
    cache_read: float
    cache_write: float
    output: float
    is_known: bool = True
    """False if the model is not listed, so that these are the default model's prices."""
    window: int | None = None


@dataclass(frozen=True)
class PriceList:
    """The user's price overrides. Each one that is given replaces the model's listed price."""

    input: float | None = None
    cache_read: float | None = None
    cache_write: float | None = None
    output: float | None = None

    def __post_init__(self) -> None:
        if not all(0 <= price < math.inf for price in astuple(self) if price is not None):
            raise InputError("A price is not a finite number of 0 or more. Give one, such as 3.")

    def of(self, model: str) -> BillingRates:
        """Returns a model's rates with the overrides applied.

        Cache prices that are not overridden scale with the input price, in the model's own
        proportions.
        """
        listed = listed_prices(model[:200])
        scale = 1.0 if self.input is None else self.input / listed.input
        return BillingRates(
            scale * listed.input,
            scale * listed.cache_read if self.cache_read is None else self.cache_read,
            scale * listed.cache_write if self.cache_write is None else self.cache_write,
            listed.output if self.output is None else self.output,
            listed.is_known or None not in (self.input, self.output),
            listed.window,
        )


@lru_cache(256)
def listed_prices(model: str) -> BillingRates:
    """Returns the model's base-tier prices, or the default model's if it is not listed."""
    if (listed := find_listed_model(model)) and (base := listed.base_prices()).input:
        read, write = (base.input if p is None else p for p in (base.cached, base.cache_write))
        output = base.output or base.input
        return BillingRates(base.input, read, write, output, window=listed.info.context_window)
    return replace(listed_prices(DEFAULT_MODEL), is_known=False, window=None)


@dataclass(frozen=True)
class CacheTerms:
    """One request's prices, relative to an uncached input token."""

    read: float
    write: float
    output: float
    seconds: float
    """The time after which the cache has surely expired."""
    needs_marks: bool
    """Whether the provider caches only up to the client's `cache_control` marks."""
    prices: BillingRates

    @classmethod
    def of(cls, request: ModelRequest, price_list: PriceList) -> CacheTerms:
        prices, body = price_list.of(request.model), request.body or {}
        unit = prices.input or 1.0
        ends = request.messages[:2] + request.messages[-4:]  # where clients put their marks
        found = list(marks([body, {"content": body.get("system")}, *ends]))
        needs_marks = bool(found) or request.dialect is ANTHROPIC
        # Only some of OpenAI's models charge for a write that nobody asked for.
        is_charged = found or prices.is_known or price_list.cache_write is not None
        write, seconds = prices.cache_write / unit if is_charged else 1.0, 300
        if any(mark.get("ttl") == "1h" for mark in found):
            write, seconds = _HOUR_WRITE if price_list.cache_write is None else write, 3600
        elif not needs_marks:
            seconds = 3600 if body.get("prompt_cache_retention") == "in_memory" else 86400
        read, output = prices.cache_read / unit, prices.output / unit
        return cls(read, write, output, seconds, needs_marks, prices)

    def price(self, tokens: float, cached: float) -> float:
        """Prices `tokens` of input, of which `cached` are cache reads and the rest cache writes."""
        return self.write * tokens - (self.write - self.read) * min(cached, tokens)

    def dollars(self, cost: float) -> float:
        return cost * (self.prices.input or 1.0) / 1e6
