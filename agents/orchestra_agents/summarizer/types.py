"""What the summarizer takes and gives."""

from __future__ import annotations

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from orchestra_agents.context import Rung
from orchestra_agents.validator.types import MAX_SOURCE_CHARACTERS

MAX_WORDS = 5000

Kind: TypeAlias = Literal["prose", "dialogue", "log", "work"]
"""`work` is a digest of what a coding agent did, one step a line."""


class SummarizerInput(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str = Field(max_length=MAX_SOURCE_CHARACTERS)
    max_words: int | None = Field(default=None, ge=1, le=MAX_WORDS, strict=True)
    query: str | None = Field(default=None, max_length=2000)
    """What the summary should answer or dwell on."""
    kind: Kind | None = None
    """Told from the text unless given. `work` is never guessed."""


class Summary(BaseModel):
    summary: str
    rung: Rung = "exact"
    """`exact` where every sentence is quoted from the source, else the model that wrote."""
    quoted: list[str] = []
    """The sentences of the summary that are the source's own."""
    dropped: list[str] = []
    """Sentences that a model wrote and the validator refused."""
    note: str | None = None
    """Why the summary is quoted or cut short, where it is."""
