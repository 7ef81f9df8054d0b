"""A skill's answer to one text, and whether it vouches for it."""

from __future__ import annotations

import logging
import math
import os
import random
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from orchestra_agents.context import Context, off_loop
from orchestra_agents.forms.fields import FormSchema
from orchestra_agents.skills.binomial import chance_of_at_most
from orchestra_agents.skills.manifest import TAGGER, read_manifest
from orchestra_agents.skills.shorthand import Shorthand, agree
from orchestra_agents.skills.tagger import Tagger
from orchestra_engine.completion import Completion
from orchestra_engine.errors import ContextWindowError, InputError

TAGGER_WEIGHT = 0.1
"""Of its log-probability against the adapter's, which is the better judge and far bolder."""
RECENT_AUDITS = 200
DRIFT_RISK = 0.001
"""It warns when a skill at its promised rate would differ so often with only this chance."""

logger = logging.getLogger("orchestra")


@dataclass(frozen=True)
class Attempt:
    record: dict[str, Any]
    confidence: float
    """The probability of all that it wrote, lowered where the tagger reads the text otherwise.

    It is 0 if the answer broke the schema or left the examples' habits.
    """
    doubt: str | None
    """Why the skill does not vouch for it."""
    completion: Completion


class Skill:
    """A folder that `teach` wrote.

    A share `audit` of the answers that it vouches for also go to the deep model, so that the
    trace shows when the inputs have drifted from the examples.
    """

    def __init__(self, folder: str | os.PathLike[str], *, audit: float = 0.0) -> None:
        if not 0 <= audit <= 1:
            raise InputError(f"audit is {audit}. Give a share from 0 to 1.")
        self.folder = Path(os.path.abspath(Path(folder).expanduser()))
        self.name = self.folder.name
        self.manifest = read_manifest(self.folder)
        self.shorthand = Shorthand(self.manifest.schema_)
        self._tagger = Tagger.read([*self.shorthand.fields], self.folder / TAGGER)
        self._audit = audit
        self._differed: deque[bool] = deque(maxlen=RECENT_AUDITS)

    async def attempt(self, ctx: Context, text: str) -> Attempt:
        request = replace(
            self.shorthand.request(text),
            adapter=str(self.folder),
            logprobs=True,
            max_tokens=self.manifest.max_tokens,
        )
        try:
            completion = await ctx.complete(request)
        except ContextWindowError:
            completion = Completion(text="", finish_reason="length")
        attempt = await off_loop(len(text), lambda: self._judged(text, completion))
        ctx.annotate(skill=self.name, confidence=round(attempt.confidence, 4))
        return attempt

    def require_schema(self, schema: FormSchema) -> None:
        """Its wording may have changed since the teaching, but not its fields."""
        fields = self.shorthand.fields
        if schema != self.manifest.schema_ and Shorthand(schema).fields.keys() != fields.keys():
            raise InputError(
                f"The skill {self.name} was taught the fields {', '.join(fields):.200}, and this "
                "schema has others. Use its own schema, or teach another skill."
            )

    def draws_audit(self, ctx: Context) -> bool:
        return ctx.has_model("deep") and random.random() < self._audit

    def note_audit(self, ctx: Context, own: Any, deep: Any) -> None:
        differs = not agree(own, deep)
        ctx.annotate(audit="differed" if differs else "agreed")
        self._differed.append(differs)
        count, wrong, rate = len(self._differed), sum(self._differed), self.manifest.error_rate
        if differs and chance_of_at_most(count - wrong, count, 1 - rate) < DRIFT_RISK:
            logger.warning(
                "The deep model differed from the skill %s on %d of its last %d audited answers, "
                "far above its error rate of %g. Teach it again on recent inputs.",
                *(self.name, wrong, count, rate),
            )
            self._differed.clear()

    def _judged(self, text: str, completion: Completion) -> Attempt:
        is_cut = completion.finish_reason != "stop"
        record = self.shorthand.read("{}" if is_cut else completion.text)
        if is_cut or completion.closed_early:
            return Attempt(record, 0, "It is far longer than any example.", completion)
        if fault := self.shorthand.fault(record):
            return Attempt(record, 0, f"The answer breaks the schema. {fault}", completion)
        if departure := self.manifest.habits.departure(text, record):
            mended = self.manifest.habits.mended(text, record)
            record = record if self.shorthand.fault(mended) else mended
            return Attempt(record, 0, departure, completion)
        written = sum(token.logprob for token in completion.logprobs)
        confidence = math.exp(written + TAGGER_WEIGHT * self._tagger.log_chance(text, record))
        threshold, doubt = self.manifest.threshold, None
        if threshold is None:
            doubt = "The skill did not reach its error rate, so it vouches for nothing."
        elif confidence < threshold:
            doubt = f"The confidence is {confidence:.4f}, below the skill's {threshold:.4f}."
        return Attempt(record, confidence, doubt, completion)


SkillChoice: TypeAlias = Skill | str | os.PathLike[str] | None


def open_skill(choice: SkillChoice) -> Skill | None:
    return choice if choice is None or isinstance(choice, Skill) else Skill(choice)
