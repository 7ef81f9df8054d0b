"""What a thread has cost, and what it would have cost uncompacted.

Costs are in uncached input tokens, and counts in the provider's tokens unless they say otherwise.
"""

from __future__ import annotations

from dataclasses import astuple, dataclass, replace

from orchestra_agents.coding.session.prices import CacheTerms

_PLAUSIBLE = (0.4, 4.0)
"""Bounds on the ratio of the provider's token count to ours.

A ratio outside them is ignored, since the provider must have counted more than the request.
"""
_PRIOR_TOKENS = 1000
"""Keeps a provider's fixed overhead on a short request from being taken for a ratio."""
_CLIENT_COMPACTS_AT = 0.9
"""The share of the model's window at which a client compacts by itself."""


@dataclass(frozen=True)
class ReportedUsage:
    """The token usage that the provider reported for a reply."""

    input: int
    """All input tokens, including those read from the cache or written to it."""
    cached: int = 0
    written: int = 0
    output: int = 0
    prompt: int = 0
    """The request's own input tokens, if known. Server-side tools add to `input` as they run."""


@dataclass(frozen=True)
class SentRequest:
    """What we know of a request before its reply. Sizes are in our tokens."""

    at: float
    setup: str
    view: str | None
    """The id of the compaction that was applied to the request, if any."""
    whole: int
    """The request's size as the client sent it."""
    omitted: int
    is_return: bool = False
    """Whether the latest step only fetched text that a compaction had dropped."""


@dataclass(frozen=True)
class Bill:
    """The cost of one request or several.

    The `plain_` fields say what it would be without compaction.
    """

    tokens: int = 0
    cached: int = 0
    cost: float = 0.0
    plain_tokens: int = 0
    plain_cost: float = 0.0
    returns: int = 0
    dollars: float = 0.0
    plain_dollars: float = 0.0
    unpriced: int = 0
    """The number of requests whose model has no known prices, so that their dollars are a guess."""

    def __add__(self, other: Bill) -> Bill:
        return Bill(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Account:
    """A thread's usage and cost, as of its latest answered request.

    It is stored, so each field has a default.
    """

    at: float = 0.0
    setup: str = ""
    tokens: int = 0
    plain_tokens: int = 0
    cost: float = 0.0
    plain_cost: float = 0.0
    answers: int = 0
    has_cached: bool = False
    scale: float = 1.0
    """The provider's tokens per token of ours.

    It is the lower of two readings, to ignore a spike.
    """
    reading: float | None = None
    view: str | None = None
    whole: int = 0
    prompt: int = 0
    output: int = 0
    growth: int = 0
    """How many tokens the messages have grown by, as the provider counts them.

    Tool definitions are left out, since they are counted differently.
    """
    our_growth: int = 0
    returns: int = 0

    def has_expired(self, terms: CacheTerms, now: float) -> bool:
        return self.answers > 0 and now - self.at > terms.seconds

    def is_warm(self, setup: str, terms: CacheTerms, now: float) -> bool:
        """Whether the provider's cache probably still holds the thread's previous request.

        A provider is assumed to cache until two replies have shown no sign of it.
        """
        caches = self.has_cached or self.answers < 2
        return caches and setup == self.setup and not self.has_expired(terms, now)

    def corrected(self, counted: int, reported: int) -> Account:
        reading = 1.0
        if _PLAUSIBLE[0] * counted <= reported <= _PLAUSIBLE[1] * counted:
            reading = (reported + _PRIOR_TOKENS) / (counted + _PRIOR_TOKENS)
        return replace(self, scale=min(reading, self.reading or reading), reading=reading)

    def settled(
        self, sent: SentRequest, usage: ReportedUsage, terms: CacheTerms
    ) -> tuple[Account, Bill]:
        """Adds a reply's usage, and returns the new account and the request's bill.

        The uncompacted request is assumed to have a perfect cache and no re-reads.
        """
        fresh = max(0, usage.input - usage.cached - usage.written)
        answer = terms.output * usage.output
        cost = terms.read * usage.cached + terms.write * usage.written + fresh + answer
        prompt = usage.prompt or usage.input
        plain = usage.input + self._tokens_saved(sent, prompt, terms)
        if sent.is_return:  # the agent would have given this answer one request earlier
            plain_cost = terms.output * max(0, usage.output - self.output)
        elif plain == usage.input and self.plain_tokens == self.tokens:
            plain_cost = cost
        else:
            caches = self.has_cached or usage.cached > 0
            could_hit = caches and self.is_warm(sent.setup, terms, sent.at)
            cached = min(plain, max(usage.cached, self.plain_tokens if could_hit else 0))
            price = terms.write if usage.written else 1.0
            plain_cost = terms.read * cached + price * (plain - cached) + answer
        bill = Bill(
            usage.input,
            usage.cached,
            cost,
            plain_tokens=0 if sent.is_return else plain,
            plain_cost=plain_cost,
            returns=int(sent.is_return),
            dollars=terms.dollars(cost),
            plain_dollars=terms.dollars(plain_cost),
            unpriced=int(not terms.prices.is_known),
        )
        grown, counted = prompt - self.prompt, sent.whole - self.whole
        is_growth = (
            self._is_continued_by(sent) and sent.view == self.view and min(grown, counted) > 0
        )
        account = replace(
            self,
            at=sent.at,
            setup=sent.setup,
            tokens=usage.input,
            plain_tokens=plain,
            cost=self.cost + cost,
            plain_cost=self.plain_cost + plain_cost,
            answers=self.answers + 1,
            has_cached=self.has_cached or usage.cached + usage.written > 0,
            view=sent.view,
            whole=sent.whole,
            prompt=prompt,
            output=usage.output,
            growth=self.growth + is_growth * grown,
            our_growth=self.our_growth + is_growth * counted,
            returns=self.returns + sent.is_return,
        )
        return account, bill

    def _is_continued_by(self, sent: SentRequest) -> bool:
        return self.whole > 0 and sent.setup == self.setup

    def _tokens_saved(self, sent: SentRequest, prompt: int, terms: CacheTerms) -> int:
        """Returns how many tokens longer the request would be without compaction.

        The provider's own counts are used where possible.
        """
        if sent.view is None:
            return 0
        spared = self.plain_tokens - self.tokens
        rate = (self.growth + self.scale * _PRIOR_TOKENS) / (self.our_growth + _PRIOR_TOKENS)
        if self._is_continued_by(sent) and (sent.is_return or sent.view != self.view):
            grown = 0 if sent.is_return else round(rate * (sent.whole - self.whole))
            spared += self.prompt + grown - prompt
        elif sent.view != self.view:
            spared = round(rate * sent.omitted)
        # The client would have compacted by now. We assume that it does so as well as we did, at no
        # cost.
        window = terms.prices.window
        return 0 if window and prompt + spared > _CLIENT_COMPACTS_AT * window else spared
