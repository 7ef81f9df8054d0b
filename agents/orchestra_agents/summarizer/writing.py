"""One request to the model, and the checks on each sentence that comes back."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from orchestra_agents.context import Context
from orchestra_agents.summarizer.fitting import finish, is_finished, shorten
from orchestra_agents.summarizer.prompts import summary_request
from orchestra_agents.summarizer.types import Kind
from orchestra_agents.validator import Validator, ValidatorInput
from orchestra_agents.validator.reach import is_small
from orchestra_agents.validator.words import count_words, sentences, terms
from orchestra_engine.errors import ContextWindowError
from orchestra_engine.protocols import Capabilities

MAX_NOVELTY = {"small": 0.5, "large": 0.8}
"""The share of a sentence's terms that may be new to the text. A large model rewords more."""
REPEATED_SHARE = 0.8

_MARKUP = re.compile(
    r"^(?:#+ .*|(?:[-*•]|\d+[.)]) +|\**(?:Summary|TL;DR):\** *|Here(?:'s| is) .*:$)"
)
_TELLING = frozenset(
    terms(
        """agent group team meeting text log paper author said say thought think suggest discuss
        agree decide propose mention explain ask believe want found ran read edit"""
    )
)
_GROUNDING = Validator(entailment=False)
_MEANING = Validator(reads=False)


@dataclass
class Draft:
    kept: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Writer:
    capabilities: Capabilities
    entailment: bool
    kind: Kind
    query: str | None
    instruction: str | None
    opening: str

    async def write(self, ctx: Context, text: str, max_words: int) -> Draft:
        request = summary_request(
            text,
            kind=self.kind,
            max_words=max_words,
            query=self.query,
            instruction=self.instruction,
            opening=self.opening if self.capabilities.opening else "",
        )
        if is_small(self.capabilities):  # it would go on past the summary
            request = replace(request, stop=["\n\n"])
        else:  # room for other scripts, and for reasoning
            request = replace(request, max_tokens=4 * max_words + 512)
        try:
            completion = await ctx.complete(request)
        except ContextWindowError:
            return Draft()
        written = _fit(completion.text, max_words, completion.finish_reason == "stop")
        claims = [ValidatorInput(claim=sentence, source=text) for sentence in written]
        known = {*terms(text), *terms(self.query or ""), *_TELLING}
        limit = MAX_NOVELTY["small" if is_small(self.capabilities) else "large"]
        draft = Draft()
        for sentence, check in zip(written, await ctx.map(_GROUNDING, claims), strict=True):
            used = set(terms(sentence))
            is_sound = check.verdict == "pass" and len(used - known) <= limit * len(used)
            (draft.kept if is_sound else draft.dropped).append(sentence)
        if self.entailment and draft.kept:
            claims = [ValidatorInput(claim=sentence, source=text) for sentence in draft.kept]
            checks = dict(zip(draft.kept, await ctx.map(_MEANING, claims), strict=True))
            draft.dropped += [each for each in draft.kept if checks[each].verdict == "fail"]
            draft.kept = [each for each in draft.kept if checks[each].verdict != "fail"]
        return draft


def _fit(answer: str, max_words: int, is_complete: bool) -> list[str]:
    """The answer's first sentences that fit, each said once."""
    found = [_MARKUP.sub("", span.text) for span in sentences(answer)]
    kept: list[str] = []
    room = max_words
    for index, sentence in enumerate(found):
        used = set(terms(sentence))
        if len(used) < 2 or any(
            len(used & set(terms(earlier))) >= REPEATED_SHARE * len(used) for earlier in kept
        ):
            continue
        is_whole = is_complete or index < len(found) - 1 or is_finished(sentence)
        fitted = shorten(sentence, room, is_whole=is_whole)
        if fitted is None:
            break
        kept.append(finish(fitted))
        room -= count_words(kept[-1])
    return kept
