"""The compactor's input, output and error types."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from orchestra_agents.coding.compaction.header.entries import Ledger, Note
from orchestra_agents.coding.transcripts.dialects import DialectName
from orchestra_agents.coding.transcripts.text_mode import UserTurns
from orchestra_engine.errors import InputError

Fate: TypeAlias = Literal["kept", "cut", "dropped"]


class BudgetError(InputError):
    """The budget is below what must be kept. `minimum` is the smallest budget that would work."""

    def __init__(self, budget: int, minimum: int) -> None:
        super().__init__(budget, minimum)
        self.budget, self.minimum = budget, minimum

    def __str__(self) -> str:
        return (
            f"The budget of {self.budget} tokens is below what must be kept: the system prompt, "
            f"the person's words, the ledger and the latest step. Give at least {self.minimum}."
        )


class CompactorInput(BaseModel):
    """A conversation, and the number of tokens that it must fit into."""

    model_config = ConfigDict(extra="forbid")

    messages: list[Any] | dict[str, Any] | str | bytes
    """A message list or a request body in any of the three formats, or an agent's log; or
    the text or bytes of a file that holds one."""
    budget: int = Field(ge=1, strict=True)
    to: DialectName | None = None
    user_turns: UserTurns = "auto"
    keep_thinking: bool = False
    """Leave signed thinking in the latest assistant message, for models that require it there."""


class CompactorOutput(BaseModel):
    """The compacted conversation, which `request` gives ready to send, and what it left out."""

    messages: list[dict[str, Any]]
    body: dict[str, Any] | None = None
    """The rest of the request, where the input was one: the model, tools, system prompt."""
    format: DialectName = "chat"
    tokens_before: int
    tokens_after: int
    rung: Literal["exact", "fast", "deep"] = "exact"
    """The model that wrote its new notes; `exact` if it is model-free."""
    notes: list[Note] = []
    note_sentences: int = 0
    """How many sentences the model wrote."""
    dropped_sentences: int = 0
    """How many of those were dropped, for naming what the history does not."""
    ledger: Ledger
    omitted: dict[int, str] = {}
    """The full text of each step that was shortened or left out, by its number."""
    fates: dict[int, Fate] = {}
    """What became of each step of the input, by its number."""
    warnings: list[str] = []

    @property
    def request(self) -> Any:
        """The compacted conversation in the shape that it came in: a list or a request body."""
        key = "input" if self.format == "responses" else "messages"
        return self.messages if self.body is None else self.body | {key: self.messages}
