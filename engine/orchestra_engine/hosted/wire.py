"""The shapes that servers send, read leniently: any field may be absent or null."""

from __future__ import annotations

from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt

from orchestra_engine.completion import Cell, Timings, Usage
from orchestra_engine.protocols import Capabilities

REASONING_ITEMS = "reasoning_items"
"""The field of a message that carries a Responses model's reasoning to its next turn."""
CLAUDE_TURN = "claude_turn"
"""The field of a message that carries Claude's thinking blocks to its next turn."""


class Wire(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Function(Wire):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class CallPart(Wire):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    extra_content: dict[str, Any] | None = None


class Delta(Wire):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Any] | None = None
    reasoning_items: list[Any] | None = None
    claude_turn: dict[str, Any] | None = None
    tool_calls: list[CallPart] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(str(p.get("text", "")) for p in self.content if p.get("type") == "text")
        return self.content or self.refusal or ""


class Candidate(Wire):
    token: str
    logprob: float | None = None


class Position(Wire):
    token: str = ""
    logprob: float | None = None
    top_logprobs: list[Candidate] | None = None


class Logprobs(Wire):
    content: list[Position] | None = None


class Choice(Wire):
    delta: Delta | None = Field(None, validation_alias=AliasChoices("delta", "message"))
    text: str | None = None
    finish_reason: str | None = None
    logprobs: Logprobs | None = None


class TokenDetails(Wire):
    cached_tokens: NonNegativeInt | None = None
    cache_write_tokens: NonNegativeInt | None = None
    reasoning_tokens: NonNegativeInt | None = None
    pinned_tokens: NonNegativeInt | None = None


class TokenCounts(Wire):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None
    cached_input_tokens: NonNegativeInt | None = None
    reasoning_tokens: NonNegativeInt | None = None
    hour_write_tokens: NonNegativeInt | None = None
    passes: NonNegativeInt | None = None
    cost: NonNegativeFloat | dict[str, Any] | None = None

    def usage(self) -> Usage:
        prompt = self.prompt_tokens_details or TokenDetails()
        completion = self.completion_tokens_details or TokenDetails()
        return Usage(
            input_tokens=self.prompt_tokens or 0,
            output_tokens=self.completion_tokens or 0,
            cached_tokens=prompt.cached_tokens or self.cached_input_tokens or 0,
            cache_write_tokens=prompt.cache_write_tokens or 0,
            reasoning_tokens=completion.reasoning_tokens or self.reasoning_tokens or 0,
            pinned_tokens=completion.pinned_tokens or 0,
            passes=self.passes or 0,
            cost=self.cost if isinstance(self.cost, float) else 0.0,
            unpriced_calls=int(not isinstance(self.cost, float)),
        )


class DiffusionMeta(Wire):
    diffusion_content: bool = False
    diffusion_progress: float = 1.0
    canvas: list[Cell] | None = None
    """Orchestra's own: the open positions, which are the tail of the frame."""


class ChatChunk(Wire):
    """A chunk of a stream, or a whole reply."""

    choices: list[Choice] | None = None
    usage: TokenCounts | None = None
    diffusion_meta: DiffusionMeta | None = None
    timings: Timings | None = None
    closed_early: bool = False
    answers: list[dict[str, float]] | None = None


class Listing(Wire):
    """One entry of a server's list of models."""

    id: str = ""
    owned_by: str | None = None
    context_length: int | None = Field(
        None,
        validation_alias=AliasChoices(
            "context_length", "max_model_len", "context_window", "max_context_length"
        ),
    )
    capabilities: Capabilities | Any = Field(None, union_mode="left_to_right")


class Listings(Wire):
    data: list[Listing]
