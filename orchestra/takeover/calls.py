"""A call that a skill might answer, and what came of it."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

MAX_TEXT_CHARACTERS = 16_000
MAX_PROMPT_CHARACTERS = 200_000


@dataclass(frozen=True)
class ChorePrompt:
    """The parts of a call that do not vary. A change to any of them starts another chore."""

    model: str
    instructions: str
    schema: dict[str, Any] | None
    """The answer's schema. None for plain text, or for JSON of no stated shape."""
    has_tools: bool = False
    """If true, the answer is `{"call": ...}`, where null is any reply but a single tool call."""
    settings: Any = None

    @cached_property
    def json(self) -> str:
        return json.dumps(
            [self.model, self.instructions, self.schema, self.has_tools, self.settings]
        )

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.json.encode()).hexdigest()

    @classmethod
    def from_json(cls, text: str) -> ChorePrompt:
        return cls(*json.loads(text))


@dataclass(frozen=True)
class ChoreCall:
    prompt: ChorePrompt
    message: str
    """The user's message: the text that varies, with any template around it."""

    @property
    def is_within_limits(self) -> bool:
        is_short = len(self.message) <= MAX_TEXT_CHARACTERS
        return is_short and len(self.prompt.json) <= MAX_PROMPT_CHARACTERS


@dataclass(frozen=True)
class ProviderReply:
    """The provider's reply to a call."""

    value: Any
    is_usable: bool = True
    """False for a refusal, or a reply that was cut short. No local answer agrees with one."""
    seconds: float = 0.0
    dollars: float | None = None


@dataclass(frozen=True)
class Decision:
    """The live skill's attempt at a call, if any, and whether to answer the call locally."""

    chore: str | None = None
    generation: int = 0
    value: Any = None
    is_sure: bool = False
    is_sampled: bool = True
    """Whether a random draw sent the call to the provider.

    The draw ignores the text, so the sample is unbiased.
    """
    seconds: float = 0.0

    @property
    def is_local(self) -> bool:
        return self.is_sure and not self.is_sampled
