"""A whole conversation: its turns, and the request around them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from orchestra_agents.coding.transcripts.dialects import Dialect
from orchestra_agents.coding.transcripts.dialects.anthropic import binds_thinking
from orchestra_agents.coding.transcripts.paths import Message
from orchestra_agents.coding.transcripts.turns import Turn


@dataclass(eq=False)
class Transcript:
    dialect: Dialect
    messages: list[Message]
    """The messages as given, unless they needed repair or conversion."""
    turns: list[Turn]
    body: dict[str, Any] | None = None
    """The request around the messages. None for a bare list."""
    warnings: list[str] = field(default_factory=list)
    thoughts: dict[int, str] = field(default_factory=dict)
    """The thinking that a log recorded, by step number. It is neither sent nor counted."""
    model: str = ""
    """The model that the request names, or that the log names most often."""

    @property
    def steps(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.role == "agent"]

    @cached_property
    def binds_thinking(self) -> bool:
        """Whether thinking is signed over the history, and so must be dropped if that changes."""
        return binds_thinking(self.messages, self.body)

    @cached_property
    def has_phases(self) -> bool:
        """Whether the model tells commentary from a final answer, by each message's `phase`."""
        is_openai = str((self.body or {}).get("model")).startswith("gpt-")
        is_responses = self.dialect.name == "responses"
        return is_responses and (is_openai or any(m.get("phase") for m in self.messages))

    def document(self, messages: list[Message]) -> Any:
        """Returns `messages` in the shape of the original input: a bare list or a request body."""
        return messages if self.body is None else self.body | {self.dialect.key: messages}
