"""One version of a skill, in memory: it fills a record, and says whether it vouches for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from orchestra_agents.context import Context, off_loop
from orchestra_agents.skills.folder import SLOT_WEIGHTS, TAGGER, StoredSkill
from orchestra_agents.skills.manifest import FIRST_FORMAT
from orchestra_agents.skills.plan import Filled
from orchestra_agents.skills.profile import TOO_LONG
from orchestra_agents.skills.readers import IndexedText
from orchestra_agents.skills.reranking import MIN_TAGGED, rerank
from orchestra_agents.skills.shorthand import Shorthand
from orchestra_agents.skills.tagger import Tagger
from orchestra_agents.skills.writer import FieldWriter
from orchestra_agents.text.words import Span
from orchestra_engine.completion import Cell, Completion
from orchestra_engine.errors import ContextWindowError
from orchestra_engine.request import Request
from orchestra_engine.slots import SlotForm

Watcher: TypeAlias = Callable[[Sequence[Cell]], None]

FIRST_TAGGER_WEIGHT = 0.1
MIN_DOUBT = 1e-12


@dataclass(frozen=True)
class SkillAnswer:
    record: dict[str, Any]
    confidence: float
    """The probability of the whole record, by the network and the tagger.

    It is 0 for an unfamiliar text.
    """
    doubt: str | None
    """Why the skill does not vouch for it."""
    completion: Completion
    confidences: dict[str, float] = field(default_factory=dict)
    """Each field's confidence, by its path, such as `total` or `arguments.city`."""
    spans: dict[str, Span] = field(default_factory=dict)
    """The words that each value came from, by its path."""


class SkillVersion:
    def __init__(self, stored: StoredSkill) -> None:
        self.manifest = manifest = stored.manifest
        self.shorthand = Shorthand(manifest.schema_)
        self._form = self._writer = self._tagger = None
        if (denoised := manifest.denoised).slots:
            self._form = SlotForm(denoised.backbone, denoised.slots, stored.files[SLOT_WEIGHTS])
        if manifest.written:
            self._writer = FieldWriter(manifest.written, self.shorthand, stored.files)
        if TAGGER in stored.files:
            tagged = [*(denoised.copied or self.shorthand.fields)]
            self._tagger = Tagger.read(tagged, stored.files[TAGGER])

    def request(self, text: str, *, show_canvas: bool = False) -> Request | None:
        """Builds the request for the record denoiser, or returns None if the skill has no slots."""
        if self._form is None:
            return None
        slots = len(self._form.slots)
        return Request(prompt=text, form=self._form, max_tokens=slots, show_canvas=show_canvas)

    async def attempt(self, ctx: Context, text: str, watch: Watcher | None = None) -> SkillAnswer:
        request = self.request(text, show_canvas=watch is not None)
        try:
            denoised = await denoise(ctx, request, watch) if request else None
        except ContextWindowError:
            denoised = Completion(text="", finish_reason="length")
        written = await self._writer.write(ctx, text) if self._writer else None
        return await off_loop(len(text), lambda: self._judged(text, denoised, written))

    def _judged(
        self, text: str, denoised: Completion | None, written: Completion | None
    ) -> SkillAnswer:
        manifest, slots = self.manifest, self.manifest.denoised.slots
        filled = Filled(
            IndexedText(text), [*((denoised and denoised.slots) or [None] * len(slots))]
        )
        if denoised and not denoised.slots:
            filled.doubts.append(TOO_LONG)
        if self._tagger and self._tagger.has_learnt:
            rerank(filled, manifest.denoised.copied, self._tagger)
        record = manifest.denoised.record.read(filled, "")
        confidence = math.prod(filled.confidence.values())
        if self._writer and written:
            own, probability = self._writer.read(written)
            record |= own
            record = {name: record[name] for name in self.shorthand.fields if name in record}
            filled.doubts += [TOO_LONG] * (probability is None)
            confidence *= probability or 0
        if not filled.doubts and (fault := self.shorthand.fault(record)):
            filled.doubts.append(f"The answer breaks the schema. {fault}")
        if not filled.doubts and (why_unfamiliar := manifest.profile.why_unfamiliar(text, record)):
            filled.doubts.append(why_unfamiliar)
            corrected = manifest.profile.with_copies_corrected(text, record)
            record = record if self.shorthand.fault(corrected) else corrected
        if not filled.doubts and manifest.phrasing:
            filled.doubts += filter(None, [manifest.phrasing.why_unfamiliar(text, filled.places)])
        if filled.doubts:
            confidence = 0.0
            filled.confidence = dict.fromkeys(filled.confidence, 0.0)
        elif self._tagger:
            confidence = self._with_tagger(confidence, self._tagger.log_probability(text, record))
        for name in self._writer.fields if self._writer else ():
            filled.confidence[name] = confidence
            if span := self._copied(filled.passage, name, record.get(name)):
                filled.spans[name] = span
        doubt = filled.doubts[0] if filled.doubts else self._why_unsure(confidence)
        completion = _merged_completion(denoised, written)
        return SkillAnswer(record, confidence, doubt, completion, filled.confidence, filled.spans)

    def _with_tagger(self, probability: float, tagged: float) -> float:
        """Returns the record's probability after multiplying its odds by the tagger's probability.

        `tagged` is the tagger's log-probability.
        """
        if self.manifest.format == FIRST_FORMAT:
            return probability * math.exp(FIRST_TAGGER_WEIGHT * tagged)
        both = probability * math.exp(max(tagged, MIN_TAGGED))
        return both / (both + max(1 - probability, MIN_DOUBT))

    def _copied(self, passage: IndexedText, name: str, value: object) -> Span | None:
        if not value or self.shorthand.fields[name].is_judged:
            return None
        span = passage.source.locate(value) if isinstance(value, str | int | float) else None
        return span and Span(span.text, span.start, span.end)

    def _why_unsure(self, confidence: float) -> str | None:
        if (threshold := self.manifest.threshold) is None:
            return "The skill did not reach its error rate, so it vouches for nothing."
        if not confidence >= threshold:
            return f"The confidence is {confidence:.4f}, below the skill's {threshold:.4f}."
        return None


async def denoise(ctx: Context, request: Request, watch: Watcher | None) -> Completion:
    if watch is None:
        return await ctx.complete(request)
    async with aclosing(ctx.stream(request)) as chunks:
        async for chunk in chunks:
            if chunk.canvas is not None:
                watch(chunk.canvas)
    assert chunk.completion
    return chunk.completion


def _merged_completion(denoised: Completion | None, written: Completion | None) -> Completion:
    if denoised and written:
        usage = denoised.usage + written.usage
        return Completion(text=written.text, usage=usage, timings=written.timings)
    return denoised or written or Completion(text="")
