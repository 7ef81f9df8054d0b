"""What a thread has cost, what it would have cost uncompacted, and whether compacting pays.

Costs are in uncached input tokens. Providers' prices differ far more than their ratios do.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from orchestra.proxy.breakpoints import marks
from orchestra.proxy.usage import Reported
from orchestra.proxy.wire import ModelRequest
from orchestra_agents.transcripts.dialects import ANTHROPIC

CACHE_READ, OUTPUT = 0.1, 5.0
STAKE = 0.015
"""The share of a thread's cost that a compaction may lose, should the thread end right after."""
_MARGIN = 1.2
"""The provider may count a compacted history higher than it counted the rest."""
_PLAUSIBLE = (0.4, 4.0)
"""A report that is further than this from our count is not about the request alone."""
_PRIOR_TOKENS = 1000
"""Keeps a provider's fixed overhead on a short request from being taken for a ratio."""


@dataclass(frozen=True)
class CacheTerms:
    write: float
    """The price of a token that is written to the cache."""
    seconds: float
    """After which the cache is surely gone."""

    @classmethod
    def of(cls, request: ModelRequest) -> CacheTerms:
        body = request.body
        ends = request.messages[:2] + request.messages[-4:]  # where clients put their marks
        found = list(marks([body, {"content": body.get("system")}, *ends]))
        if any(mark.get("ttl") == "1h" for mark in found):
            return cls(2.0, 3600)
        if found or request.dialect is ANTHROPIC:
            return cls(1.25 if found else 1.0, 300)
        return cls(1.0, 86400 if body.get("prompt_cache_retention") == "24h" else 3600)

    def price(self, tokens: float, cached: float) -> float:
        return self.write * tokens - (self.write - CACHE_READ) * min(cached, tokens)


@dataclass(frozen=True)
class Bill:
    """One request, or the sum of several. `plain_` is what it would have been with no proxy."""

    tokens: int = 0
    cached: int = 0
    cost: float = 0.0
    plain_tokens: int = 0
    plain_cost: float = 0.0

    def __add__(self, other: Bill) -> Bill:
        return Bill(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class Account:
    """A thread, as of its latest answered request. Tokens are the provider's."""

    at: float = 0.0
    setup: str = ""
    tokens: int = 0
    plain_tokens: int = 0
    cost: float = 0.0
    plain_cost: float = 0.0
    answers: int = 0
    has_cached: bool = False
    scale: float = 1.0
    """The provider's tokens for each of ours: the lower of two readings, to ignore a spike."""
    reading: float | None = None

    def has_expired(self, terms: CacheTerms, now: float) -> bool:
        return self.answers > 0 and now - self.at > terms.seconds

    def is_warm(self, setup: str, terms: CacheTerms, now: float) -> bool:
        """A provider is taken to cache until two replies have shown no sign of it."""
        caches = self.has_cached or self.answers < 2
        return caches and setup == self.setup and not self.has_expired(terms, now)

    def pays(self, terms: CacheTerms, before: float, after: float, unchanged: float) -> bool:
        """Whether to break a warm cache, of which the first `unchanged` tokens survive.

        Nobody knows how long a thread will go on. So this request's extra cost must be covered
        by what the thread has saved already, and a small stake.
        """
        outlay = terms.price(_MARGIN * after, unchanged) - terms.price(before, self.tokens)
        return outlay <= (1 + STAKE) * self.plain_cost - self.cost

    def corrected(self, counted: int, reported: int) -> Account:
        reading = 1.0
        if _PLAUSIBLE[0] * counted <= reported <= _PLAUSIBLE[1] * counted:
            reading = (reported + _PRIOR_TOKENS) / (counted + _PRIOR_TOKENS)
        return replace(self, scale=min(reading, self.reading or reading), reading=reading)

    def bill(self, usage: Reported, omitted: int, terms: CacheTerms, is_warm: bool) -> Bill:
        """`omitted` is in our tokens. The plain request gets the benefit of a perfect cache."""
        fresh = max(0, usage.input - usage.cached - usage.written)
        answer = OUTPUT * usage.output
        cost = CACHE_READ * usage.cached + terms.write * usage.written + fresh + answer
        if not omitted and self.plain_tokens == self.tokens:
            return Bill(usage.input, usage.cached, cost, usage.input, cost)
        plain = usage.input + round(self.scale * omitted)
        could_hit = is_warm and (self.has_cached or usage.cached > 0)
        cached = min(plain, max(usage.cached, self.plain_tokens if could_hit else 0))
        price = terms.write if usage.written else 1.0
        plain_cost = CACHE_READ * cached + price * (plain - cached) + answer
        return Bill(usage.input, usage.cached, cost, plain, plain_cost)

    def after(self, bill: Bill, usage: Reported, setup: str, at: float) -> Account:
        return replace(
            self,
            at=at,
            setup=setup,
            tokens=bill.tokens,
            plain_tokens=bill.plain_tokens,
            cost=self.cost + bill.cost,
            plain_cost=self.plain_cost + bill.plain_cost,
            answers=self.answers + 1,
            has_cached=self.has_cached or usage.cached + usage.written > 0,
        )
