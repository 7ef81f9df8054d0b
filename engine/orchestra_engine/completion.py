"""What a model answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from orchestra_engine.slots import SlotReading

FinishReason: TypeAlias = Literal["stop", "length", "tool_calls", "content_filter"]


@dataclass(frozen=True, kw_only=True)
class Usage:
    """The tokens, passes and cost of one call to a model, or the sum of several."""

    input_tokens: int = 0
    """This includes the tokens read from a cache or written to one."""
    output_tokens: int = 0
    """This includes pinned and reasoning tokens."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    pinned_tokens: int = 0
    """Output that was given, or forced by a grammar, and so cost no pass of its own."""
    passes: int = 0
    """Backbone passes that produced output. 0 where the model does not say."""
    cost: float = 0.0
    """In US dollars, of the calls whose price is known."""
    unpriced_calls: int = 0
    """Calls whose price is unknown, and which `cost` therefore leaves out."""

    @property
    def total_cost(self) -> float | None:
        """In US dollars. None if the price of any call is unknown."""
        return None if self.unpriced_calls else self.cost

    def __add__(self, other: Usage) -> Usage:
        theirs = vars(other)
        return Usage(**{name: value + theirs[name] for name, value in vars(self).items()})


@dataclass(frozen=True, kw_only=True)
class Timings:
    """Where a request's time went, in seconds. The phases follow each other and do not overlap."""

    load: float = 0.0
    queue: float = 0.0
    retry: float = 0.0
    prefill: float = 0.0
    denoise: float = 0.0
    batch_size: float = 0.0
    """The mean number of requests in the passes that this one took part in. 0 if unknown."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """A JSON object, as text."""
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """A server's own fields, to send back with this call."""


@dataclass(frozen=True)
class TokenLogprob:
    text: str
    logprob: float
    """The log probability among the allowed tokens, before temperature. 0 for a pinned token."""


@dataclass(frozen=True, kw_only=True)
class Completion:
    """A model's whole answer to one request, with its usage and timings."""

    text: str
    finish_reason: FinishReason = "stop"
    tool_calls: Sequence[ToolCall] = ()
    closed_early: bool = False
    """Whether the shortest valid ending was forced, because the token limit was near.

    The values in such an ending are filler.
    """
    logprobs: Sequence[TokenLogprob] = ()
    """Present only if requested. Joined, their `text` is the output, tool calls included."""
    slots: Sequence[SlotReading | None] = ()
    """For a request with a `form`, each slot's reading. None where a slot did not apply."""
    embedding: Sequence[float] = field(default=(), repr=False)
    """For a `form` with no slots, the text's unit vector."""
    usage: Usage = field(default_factory=Usage)
    timings: Timings = field(default_factory=Timings)
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """A server's own fields, to send back with this message."""


@dataclass(frozen=True)
class Cell:
    """One position of a canvas. A `draft` is a guess that the next pass accepts or re-noises."""

    text: str
    state: Literal["noise", "draft", "pinned", "settled"]
    slot: str | None = None
    """The slot's name, on a record's canvas."""


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """One event of a stream. Joined, the chunks' `text` is the completion's text."""

    text: str = ""
    """Newly committed text, which never changes."""
    canvas: Sequence[Cell] | None = None
    """With `show_canvas`, the open positions after the committed text.

    Each canvas replaces the previous one.
    """
    completion: Completion | None = None
    """The whole answer, which only the last chunk carries."""


@dataclass(frozen=True, kw_only=True)
class Reading:
    answers: Sequence[Mapping[str, float]]
    """For each question, the probability of each of its options."""
    usage: Usage = field(default_factory=Usage)
    timings: Timings = field(default_factory=Timings)
