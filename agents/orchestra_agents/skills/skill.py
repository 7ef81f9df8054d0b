"""A trained skill, as agents and servers use it."""

from __future__ import annotations

import logging
import os
import random
from collections import deque
from pathlib import Path
from typing import Any, TypeAlias

from orchestra_agents.context import Context, off_loop
from orchestra_agents.forms.fields import FormSchema
from orchestra_agents.skills.binomial import binomial_cdf
from orchestra_agents.skills.filler import SkillAnswer, SkillVersion, Watcher
from orchestra_agents.skills.folder import read_skill, version_of
from orchestra_agents.skills.manifest import Manifest
from orchestra_agents.skills.schemas import schema_difference
from orchestra_agents.skills.shorthand import Shorthand, agree
from orchestra_engine.errors import InputError, UnsupportedError
from orchestra_engine.request import Request

RECENT_AUDITS = 200
DRIFT_RISK = 0.001
"""The p-value below which audits log a drift warning, given the promised error rate."""

logger = logging.getLogger("orchestra")


class Skill:
    """A skill in a folder that `teach` wrote. If it is taught again, it reloads atomically.

    A share `audit` of the answers that it vouches for also go to the deep model, so that the
    trace shows when the inputs have drifted from the examples.
    """

    def __init__(self, folder: str | os.PathLike[str], *, audit: float = 0.0) -> None:
        if not 0 <= audit <= 1:
            raise InputError(f"audit is {audit}. Give a share from 0 to 1.")
        self.folder = Path(os.path.abspath(Path(folder).expanduser()))
        self.name = self.folder.name
        self._version = version_of(self.folder)
        self._filler = SkillVersion(read_skill(self.folder))
        self._audit = audit
        self._differed: deque[bool] = deque(maxlen=RECENT_AUDITS)

    @property
    def manifest(self) -> Manifest:
        return self._filler.manifest

    @property
    def shorthand(self) -> Shorthand:
        return self._filler.shorthand

    async def attempt(
        self, ctx: Context, text: str, *, watch: Watcher | None = None
    ) -> SkillAnswer:
        """Fills a record from the text, first reloading the skill if its folder has changed.

        `watch` is called with the canvas before the first pass, and after each pass.
        """
        if (version := version_of(self.folder)) != self._version:
            self._version = version
            await off_loop(None, self._reload)
        attempt = await self._filler.attempt(ctx, text, watch)
        ctx.annotate(skill=self.name, confidence=round(attempt.confidence, 4))
        return attempt

    def request(self, text: str) -> Request:
        """Builds a request for `ctx.stream`, which then yields each canvas.

        Use `attempt` to get the record.
        """
        if (request := self._filler.request(text, show_canvas=True)) is None:
            raise UnsupportedError(f"The skill {self.name} has no slots to show. Use `attempt`.")
        return request

    def require_schema(self, schema: FormSchema) -> None:
        """Refuses a schema that allows other values than the taught one. Its wording may differ."""
        if difference := schema_difference(self.manifest.schema_, schema):
            fields = ", ".join(self.shorthand.fields)
            raise InputError(
                f"The skill {self.name} was taught the fields {fields:.200}, and this schema "
                f"differs in {difference}. Use its own schema, or teach another skill."
            )

    def draws_audit(self, ctx: Context) -> bool:
        return ctx.has_model("deep") and random.random() < self._audit

    def note_audit(self, ctx: Context, own: Any, deep: Any) -> None:
        differs = not agree(own, deep)
        ctx.annotate(audit="differed" if differs else "agreed")
        self._differed.append(differs)
        count, wrong, rate = len(self._differed), sum(self._differed), self.manifest.error_rate
        if differs and binomial_cdf(count - wrong, count, 1 - rate) < DRIFT_RISK:
            logger.warning(
                "The deep model differed from the skill %s on %d of its last %d audited answers, "
                "far above its error rate of %g. Teach it again on recent inputs.",
                *(self.name, wrong, count, rate),
            )
            self._differed.clear()

    def _reload(self) -> None:
        try:
            filler = SkillVersion(read_skill(self.folder))
            self.require_schema(filler.manifest.schema_)
        except InputError as error:
            logger.warning("The skill %s changed, and goes on as it was. %s", self.name, error)
            return
        self._filler = filler
        self._differed.clear()


SkillChoice: TypeAlias = Skill | str | os.PathLike[str] | None


def open_skill(choice: SkillChoice) -> Skill | None:
    return choice if choice is None or isinstance(choice, Skill) else Skill(choice)
