"""What a model's tokens cost: prices that the user gives, or those that `genai-prices` lists."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import astuple, dataclass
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
        if not all(price is None or 0 <= price < math.inf for price in astuple(self)):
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
        """`hour_write_tokens` are those of the cache writes that are kept for an hour."""
        import genai_prices

        read, written = _cache_tokens(usage)
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=min(hour_write_tokens, written),
        )
        return float(self.info.get_prices(datetime.now(UTC)).calc_price(counts)["total_price"])

    def base_prices(self) -> Prices:
        """Today's prices for a short prompt."""
        listed = self.info.get_prices(datetime.now(UTC))
        return Prices(
            input=_base(listed.input_mtok) or 0.0,
            output=_base(listed.output_mtok) or 0.0,
            cached=_base(listed.cache_read_mtok),
            cache_write=_base(listed.cache_write_mtok),
        )


@lru_cache(256)
def find_listed_model(name: str, url: str | None = None) -> ListedModel | None:
    """The entry of the provider at `url`, or else that of the model's maker.

    The data is that of the installed package, and nothing is fetched.
    """
    from genai_prices.data_snapshot import get_snapshot

    snapshot, provider = get_snapshot(), None
    with suppress(LookupError):
        provider = snapshot.find_provider(None, None, url)
    # Gateways put the maker ahead of the name, as in "anthropic/claude-opus-5".
    for candidate in (name, name.rpartition("/")[2]):
        with suppress(LookupError):
            return ListedModel(snapshot.find_provider_model(candidate, provider, None, None)[1])
    return None


def _base(price: Any) -> float | None:
    return None if price is None else float(getattr(price, "base", price))


def _cache_tokens(usage: Usage) -> tuple[int, int]:
    """Tokens read from the cache and written to it, which cannot be more than the input."""
    read = min(usage.cached_tokens, usage.input_tokens)
    return read, min(usage.cache_write_tokens, usage.input_tokens - read)
