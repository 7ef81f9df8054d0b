"""Has the summarizer write a note on each earlier phase, all in one batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import anyio

from orchestra_agents.compactor.compaction import NOTES_SHARE
from orchestra_agents.compactor.digests import MAX_PHASES, Digest, Finding, build_digests
from orchestra_agents.compactor.fidelity import faithful_part
from orchestra_agents.compactor.findings import is_restated
from orchestra_agents.compactor.header import Note
from orchestra_agents.compactor.history import History
from orchestra_agents.compactor.types import Compaction
from orchestra_agents.context import Context
from orchestra_agents.summarizer import Summarizer, SummarizerInput
from orchestra_agents.validator.reach import is_small
from orchestra_agents.validator.words import count_words, sentences, terms

NOTE_WORDS = 45
_WRITTEN_WORDS = 25
_QUOTE_CHARACTERS = 260
_NOTE_TOKENS = 80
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
    tasks = [SummarizerInput(text=d.text, max_words=_WRITTEN_WORDS, kind="work") for d in digests]
    written = Written()
    if not digests:
        return written
    try:
        with anyio.fail_after(timeout):
            summaries = await ctx.map(Summarizer(), tasks)
            is_strict = is_small(await ctx.capabilities())
    except TimeoutError:
        return Written(failure="The model missed the deadline.")
    except Exception as error:
        return Written(failure=str(error) or type(error).__name__)
    for digest, summary in zip(digests, summaries, strict=True):
        own = [] if summary.rung == "exact" else [span.text for span in sentences(summary.summary)]
        parts = [faithful_part(each, digest.text) if is_strict else each for each in own]
        written.sentences += len(own) + len(summary.dropped)
        written.dropped += len(summary.dropped) + sum(
            a != b for a, b in zip(own, parts, strict=True)
        )
        written.notes.append(compose_note(digest, [part for part in parts if part]))
    return written


def compose_note(digest: Digest, written: Sequence[str]) -> Note:
    """The model's sentences, then the agent's other findings; failing both, what was done."""
    said, quoted = " ".join(written), list[Finding]()
    for finding in digest.findings:
        is_new = not is_restated(finding.text, set(terms(said)))
        if is_new and count_words(f"{said} {finding.text}") <= NOTE_WORDS:
            quoted.append(finding)
            said += f" {finding.text}"
    quotes = [
        f'Step {f.step} said: "{_clipped(f.quote)}"' for f in sorted(quoted, key=attrgetter("step"))
    ]
    done = (line.partition(" -> ")[0] for line in digest.text.split("\n"))
    text = " ".join([*written, *quotes]) or "; ".join(dict.fromkeys(done)) + "."
    return Note(digest.first, digest.last, text)


def _clipped(quote: str) -> str:
    return quote if len(quote) <= _QUOTE_CHARACTERS else f"{quote[:_QUOTE_CHARACTERS]}[...]"
