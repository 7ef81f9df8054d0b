"""What the summarizer takes and gives."""

from __future__ import annotations

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from orchestra_agents.context import Rung
from orchestra_agents.text.grounding import MAX_SOURCE_CHARACTERS

MAX_WORDS = 5000

Kind: TypeAlias = Literal["prose", "dialogue", "thread", "log", "trace", "diff", "json", "work"]
"""A `dialogue` is spoken and a `thread` written. `work` is a coding agent's steps, a line each."""


class SummarizerInput(BaseModel):
    """A text, and the most words that its summary may have."""

    model_config = ConfigDict(extra="forbid")

    text: str = Field(max_length=MAX_SOURCE_CHARACTERS)
    max_words: int | None = Field(default=None, ge=1, le=MAX_WORDS, strict=True)
    query: str | None = Field(default=None, max_length=2000)
    """What the summary should answer or dwell on."""
    kind: Kind | None = None
    """Detected from the text unless given. `work` is never detected."""


class SummarizerOutput(BaseModel):
    """The summary, and which parts of it were quoted or dropped."""

    summary: str
    rung: Rung = "exact"
    """`exact` where code chose all of it, and `encoder` where the record denoiser did."""
    kind: Kind = "prose"
    """What the text was read as."""
    quoted: list[str] = []
    """The sentences or lines of the summary that were quoted or counted from the source."""
    dropped: list[str] = []
    """Sentences that a model wrote and the checks refused."""
    note: str | None = None
    """Why the summary is quoted or cut short, if it is."""
    answered: bool | None = None
    """Whether quoted lines answer the `query`. None where that is not known, or there is none."""
