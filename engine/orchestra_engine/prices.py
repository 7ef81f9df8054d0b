"""What a model's tokens cost: prices that the user gives, or those that `genai-prices` lists."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from orchestra_engine.completion import Usage
from orchestra_engine.errors import InputError

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


@dataclass(frozen=True, kw_only=True)
class Prices:
    """US dollars for a million tokens.

    Input that is read from the cache (`cached`) or written to it (`cache_write`) costs as much as
    other input, unless its price is given.
    """

    input: float
    output: float = 0.0
    cached: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        if not all(price is None or 0 <= price < math.inf for price in vars(self).values()):
            raise InputError(f"The prices are {self}. Give dollars per million tokens, 0 or more.")

    def cost(self, usage: Usage) -> float:
        read, written = _cache_tokens(usage)
        return (
            (usage.input_tokens - read - written) * self.input
            + read * (self.input if self.cached is None else self.cached)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1e6


@dataclass(frozen=True)
class ListedModel:
    """A model's entry in `genai-prices`. Prices may depend on the date and the prompt's size."""

    info: ModelInfo

    def cost(self, usage: Usage, *, hour_write_tokens: int = 0) -> float:
        """Returns the cost of the usage, in US dollars.

        `hour_write_tokens` is how many of the tokens written to the cache are kept for an hour.

        The library's `calc_price` takes hundreds of microseconds, which is many times the cost of a
        step, so its rates are applied here.
        """
        rates, size = self._rates(), usage.input_tokens
        prices = _prices(rates, size)
        dollars = prices.cost(usage) + (_rate(rates.get("requests_kcount"), size) or 0) / 1e3
        written = prices.input if prices.cache_write is None else prices.cache_write
        for key, usual, tokens in (
            ("cache_write_1h_mtok", written, min(hour_write_tokens, _cache_tokens(usage)[1])),
            ("output_reasoning_mtok", prices.output, usage.reasoning_tokens),
        ):
            if (rate := _rate(rates.get(key), size)) is not None:
                dollars += (rate - usual) * tokens / 1e6
        return dollars

    def base_prices(self) -> Prices:
        """Today's prices for a short prompt."""
        return _prices(self._rates(), 0)

    def _rates(self) -> dict[str, Any]:
        return vars(self.info.get_prices(datetime.now(UTC)))


@lru_cache(256)
def find_listed_model(name: str, url: str | None = None) -> ListedModel | None:
    """Finds the model's entry under the provider at `url`, or else under the model's maker.

    The data is that of the installed package, and nothing is fetched.
    """
    from genai_prices.data_snapshot import get_snapshot

    snapshot, provider = get_snapshot(), None
    with suppress(LookupError):
        provider = snapshot.find_provider(None, None, url)
    # Gateways put the maker ahead of the name, as in "anthropic/claude-opus-5".
    for candidate in (name, name.rpartition("/")[2]):
        with suppress(LookupError):
            info = snapshot.find_provider_model(candidate, provider, None, None)[1]
            # Some entries have no price for tokens, which does not make them free.
            has_price = info.get_prices(datetime.now(UTC)).input_mtok is not None
            return ListedModel(info) if has_price or info.id.endswith(":free") else None
    return None


def _prices(rates: dict[str, Any], input_tokens: int) -> Prices:
    return Prices(
        input=_rate(rates.get("input_mtok"), input_tokens) or 0.0,
        output=_rate(rates.get("output_mtok"), input_tokens) or 0.0,
        cached=_rate(rates.get("cache_read_mtok"), input_tokens),
        cache_write=_rate(rates.get("cache_write_mtok"), input_tokens),
    )


def _rate(listed: Any, input_tokens: int) -> float | None:
    """Returns the rate for a prompt of this size.

    A prompt that reaches a tier pays that tier's rate for all of its tokens.
    """
    if listed is None:
        return None
    reached = [tier.price for tier in getattr(listed, "tiers", ()) if input_tokens > tier.start]
    return float(reached[-1] if reached else getattr(listed, "base", listed))


def _cache_tokens(usage: Usage) -> tuple[int, int]:
    """Returns the tokens read from the cache and written to it, capped together at the input."""
    read = min(usage.cached_tokens, usage.input_tokens)
    return read, min(usage.cache_write_tokens, usage.input_tokens - read)
