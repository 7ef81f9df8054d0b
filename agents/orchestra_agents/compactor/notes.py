"""Has the summarizer write a note on each earlier phase, all in one batch."""

from __future__ import annotations

from dataclasses import dataclass, field

import anyio

from orchestra_agents.compactor.compaction import NOTES_SHARE
from orchestra_agents.compactor.digests import MAX_PHASES, Digest, build_digests
from orchestra_agents.compactor.header import Note
from orchestra_agents.compactor.history import History
from orchestra_agents.compactor.types import Compaction
from orchestra_agents.context import Context
from orchestra_agents.summarizer import Summarizer, SummarizerInput
from orchestra_agents.validator.words import sentences

NOTE_WORDS = 40
_NOTE_TOKENS = 65
"""What a note and its label usually take."""
_LATEST_STEPS = 2
"""These speak for themselves."""


@dataclass
class Written:
    notes: list[Note] = field(default_factory=list)
    sentences: int = 0
    dropped: int = 0
    failure: str | None = None

    def report(self, result: Compaction) -> None:
        result.note_sentences, result.dropped_sentences = self.sentences, self.dropped
        if self.failure:
            result.warnings.append(f"This result is model-free, without new notes. {self.failure}")


def plan_notes(history: History, room: int) -> list[Digest]:
    """A digest for each phase that has no note yet, as far as there is room for notes."""
    noted = max((note.last for note in history.notes), default=0)
    steps = [step for step in history.steps[:-_LATEST_STEPS] if step.number > noted]
    count = min(MAX_PHASES, int(NOTES_SHARE * room) // _NOTE_TOKENS)
    return build_digests(steps, (count + 1) // 2 if history.notes else count)


async def write_notes(ctx: Context, digests: list[Digest], timeout: float | None) -> Written:
    """A failure is reported and never raised: a compaction can do without notes."""
    tasks = [SummarizerInput(text=d.text, max_words=NOTE_WORDS, kind="work") for d in digests]
    written = Written()
    if not tasks:
        return written
    try:
        with anyio.fail_after(timeout):
            summaries = await ctx.map(Summarizer(), tasks)
    except TimeoutError:
        return Written(failure="The model missed the deadline.")
    except Exception as error:
        return Written(failure=str(error) or type(error).__name__)
    for digest, summary in zip(digests, summaries, strict=True):
        if summary.rung != "exact":  # else it only quotes the digest
            written.notes.append(Note(digest.first, digest.last, summary.summary))
            written.sentences += len(list(sentences(summary.summary)))
        written.sentences += len(summary.dropped)
        written.dropped += len(summary.dropped)
    return written
