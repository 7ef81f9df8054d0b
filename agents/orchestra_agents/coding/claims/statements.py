"""Runs the claims skill on sentences, and gives its reading of each as a `Statement`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from queue import SimpleQueue
from typing import TYPE_CHECKING

from orchestra_agents.coding.claims.form import OPTIONS, SLOTS, claims_form
from orchestra_agents.coding.claims.sentences import MAX_CHARACTERS, Sentence
from orchestra_agents.text.words import Span
from orchestra_engine.slots import SlotReading

if TYPE_CHECKING:
    from orchestra_agents.context import Context
    from orchestra_engine.completion import Chunk
    from orchestra_engine.local.records.engine import RecordEngine
    from orchestra_engine.request import Request

SURE = 0.9
"""The probability that a slot's reading needs before a sentence is refuted or skipped."""
LIKELY = 0.5
"""The probability that a reading needs before a sentence can pass. The history must agree too."""
AT_ONCE = 32


@dataclass(frozen=True)
class Statement:
    sentence: Sentence
    options: frozenset[str] = frozenset({"fact"})
    """The chosen options of all slots together. A sentence that was not read counts as a "fact"."""
    phrases: Mapping[str, Sequence[Span]] = field(default_factory=dict)
    """The spans that each slot points at, with offsets into the message."""
    probabilities: Mapping[str, float] = field(default_factory=dict)

    def says(self, option: str) -> bool:
        return option in self.options

    def texts(self, slot: str) -> list[str]:
        return [phrase.text for phrase in self.phrases.get(slot, ())]

    def is_sure(self, *slots: str, least: float = SURE) -> bool:
        return all(self.probabilities.get(slot, 0) >= least for slot in slots)


async def read(ctx: Context, sentences: Sequence[Sentence]) -> list[Statement]:
    """Reads sentences on the run's record denoiser, in batches shared with other skills."""

    async def read_one(sentence: Sentence) -> Statement:
        if len(sentence.text) > MAX_CHARACTERS:
            return Statement(sentence)
        return _statement(sentence, (await ctx.complete(_request(sentence))).slots)

    statements: list[Statement] = []
    for first in range(0, len(sentences), AT_ONCE):
        statements += await ctx.gather(*map(read_one, sentences[first : first + AT_ONCE]))
    return statements


def read_sync(sentences: Sequence[Sentence]) -> list[Statement]:
    """Reads sentences without a runtime, which a hook has no time to start. It blocks."""
    engine = _engine()
    replies: dict[Sentence, SimpleQueue[Chunk | Exception]] = {
        each: SimpleQueue() for each in sentences if len(each.text) <= MAX_CHARACTERS
    }
    engine.runner.submit([engine.prepare(_request(s), own.put) for s, own in replies.items()])
    statements = {sentence: Statement(sentence) for sentence in sentences}
    for sentence, own in replies.items():
        if isinstance(reply := own.get(), Exception):
            raise reply
        assert reply.completion is not None
        statements[sentence] = _statement(sentence, reply.completion.slots)
    return [*statements.values()]


@cache
def _engine() -> RecordEngine:
    """Returns the shared engine. The first call on a machine downloads and packs the backbone."""
    from orchestra_engine.local.options import Options
    from orchestra_engine.local.records.engine import RecordEngine

    return RecordEngine(claims_form().backbone, Options(device="cpu"))


def _request(sentence: Sentence) -> Request:
    from orchestra_engine.request import Request  # a hook that reads nothing is spared the import

    return Request(prompt=sentence.prompt, form=claims_form())


def _statement(sentence: Sentence, readings: Sequence[SlotReading | None]) -> Statement:
    shift = len(sentence.prompt) - len(sentence.text)
    options, phrases, probabilities = set[str](), dict[str, list[Span]](), dict[str, float]()
    for slot, reading in zip(SLOTS, readings, strict=True):
        assert reading is not None
        probabilities[slot.name] = reading.probabilities[0]
        for value in reading.values:
            if isinstance(value, int):
                options.add(OPTIONS[slot.name][value])
            elif (last := value[1] - shift) > (first := max(value[0] - shift, 0)):
                place = sentence.start + first, sentence.start + last
                phrases.setdefault(slot.name, []).append(Span(sentence.text[first:last], *place))
    return Statement(sentence, frozenset(options), phrases, probabilities)
