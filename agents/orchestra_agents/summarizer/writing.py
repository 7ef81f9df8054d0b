"""Has a model write, and checks each sentence that comes back."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from orchestra_agents.context import Context
from orchestra_agents.summarizer.fitting import finish, is_finished, shorten
from orchestra_agents.summarizer.prompts import summary_request
from orchestra_agents.summarizer.speech import is_misattributed
from orchestra_agents.summarizer.types import Kind
from orchestra_agents.text.entailment import DEFAULT_ENCODER, EXCERPT_WORDS, support
from orchestra_agents.text.excerpts import Excerpts
from orchestra_agents.text.grounding import Source
from orchestra_agents.text.words import count_words, is_english, sentences, terms
from orchestra_engine.errors import ContextWindowError
from orchestra_engine.protocols import Capabilities

MAX_NOVELTY = {True: 0.5, False: 0.8}
"""The share of a sentence's terms that may be new to the text, by whether the model is small."""
MIN_SUPPORT = 0.5
REPEATED_SHARE = 0.8

_MARKUP = re.compile(
    r"^(?:#+ .*|(?:[-*•]|\d+[.)]) +|\**(?:Summary|TL;DR):\** *|Here(?:'s| is) .*:$)"
)
_REFERS_BACK = re.compile(r"(?:However, )?(?:He|She|It|His|Her|Its|he|she|it|They also)\b")
_REPORTING_TERMS = frozenset(
    terms(
        """agent group team meeting text log paper author said say thought think suggest discuss
        agree decide propose mention explain ask believe want found ran read edit"""
    )
)


@dataclass
class WrittenSummary:
    kept: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class SummaryWriter:
    capabilities: Capabilities
    entailment: bool
    kind: Kind
    query: str | None
    instruction: str | None
    opening: str

    async def write(self, ctx: Context, passages: list[str], max_words: int) -> WrittenSummary:
        """Summarizes all passages at once. A capable model then merges the parts into one."""
        if len(passages) == 1:
            return await self._write_part(ctx, passages[0], max_words)
        share = max_words // max(1, len(passages))
        drafts = await ctx.gather(*(self._write_part(ctx, each, share) for each in passages))
        joined = WrittenSummary(
            dropped=[sentence for draft in drafts for sentence in draft.dropped]
        )
        for sentence in (sentence for draft in drafts for sentence in draft.kept):
            if not _repeats(sentence, joined.kept):
                joined.kept.append(sentence)
        if self.capabilities.small or not joined.kept:
            return joined
        with ctx.step("merge"):
            merged = await self._write_part(ctx, "\n".join(joined.kept), max_words)
        return WrittenSummary(merged.kept or joined.kept, joined.dropped + merged.dropped)

    async def _write_part(self, ctx: Context, text: str, max_words: int) -> WrittenSummary:
        request = summary_request(
            text,
            kind=self.kind,
            max_words=max_words,
            query=self.query,
            instruction=self.instruction,
            opening=self.opening if self.capabilities.opening else "",
        )
        if self.capabilities.small:  # it would go on past the summary
            request = replace(request, stop=["\n\n"])
        else:  # room for other scripts, and for reasoning
            request = replace(request, max_tokens=4 * max_words + 512)
        try:
            completion = await ctx.complete(request)
        except ContextWindowError:
            return WrittenSummary()
        written = _fit(completion.text, max_words, completion.finish_reason == "stop")
        with ctx.step("check"):
            source = Source(text)
            is_sound = await ctx.gather(*(self._is_sound(ctx, each, source) for each in written))
        draft, has_subject = WrittenSummary(), True
        for sentence, sound in zip(written, is_sound, strict=True):
            # Without the sentence before it, "He agreed" would be read of someone else.
            is_kept: bool = sound and (has_subject or not _REFERS_BACK.match(sentence))
            (draft.kept if is_kept else draft.dropped).append(sentence)
            has_subject = is_kept or self.kind == "work"  # there, the subject is the agent
        return draft

    async def _is_sound(self, ctx: Context, sentence: str, source: Source) -> bool:
        text, used = source.text, set(terms(sentence))
        novel = used - {*terms(text), *terms(self.query or ""), *_REPORTING_TERMS}
        if len(novel) > MAX_NOVELTY[self.capabilities.small] * len(used):
            return False
        if source.ungrounded(sentence):
            return False
        if self.kind in ("dialogue", "thread") and is_misattributed(sentence, text):
            return False
        needs_encoder = self.entailment and is_english(text) and is_english(sentence)
        if not (needs_encoder and (encoder := await ctx.encoder(DEFAULT_ENCODER))):
            return True
        excerpt = Excerpts(text).select(sentence, EXCERPT_WORDS)
        [found] = await support(encoder, [(excerpt.text, sentence)])
        return found.probability >= MIN_SUPPORT


def _repeats(sentence: str, earlier: Iterable[str]) -> bool:
    used = set(terms(sentence))
    return any(len(used & set(terms(each))) >= REPEATED_SHARE * len(used) for each in earlier)


def _fit(answer: str, max_words: int, is_complete: bool) -> list[str]:
    """Returns the answer's first sentences that fit in `max_words`, without repeats."""
    found = [_MARKUP.sub("", span.text) for span in sentences(answer)]
    kept: list[str] = []
    room = max_words
    for index, sentence in enumerate(found):
        if len(set(terms(sentence))) < 2 or _repeats(sentence, kept):
            continue
        is_whole = is_complete or index < len(found) - 1 or is_finished(sentence)
        fitted = shorten(sentence, room, is_whole=is_whole)
        if fitted is None:
            break
        kept.append(finish(fitted))
        room -= count_words(kept[-1])
    return kept
