"""An extractor that also gives each canvas on the way to its record, for the Playground."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import BaseModel

from orchestra_agents.agent import Agent
from orchestra_agents.context import Context
from orchestra_agents.extractor import Extractor, ExtractorInput, ExtractorOutput
from orchestra_agents.skills import Skill
from orchestra_engine.completion import Cell


class WatchedRecord(BaseModel):
    output: ExtractorOutput
    canvases: list[Sequence[Cell]]


class WatchedExtractor(Agent[ExtractorInput, WatchedRecord]):
    def __init__(self, skill: Skill | None) -> None:
        self.name = skill.name if skill else Extractor.name
        self._skill = skill

    async def run(self, ctx: Context, input: ExtractorInput, /) -> WatchedRecord:
        canvases: list[Sequence[Cell]] = []
        output = await Extractor(skill=self._skill, watch=canvases.append).run(ctx, input)
        return WatchedRecord(output=output, canvases=canvases)
