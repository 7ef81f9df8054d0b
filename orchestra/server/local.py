"""Performs errands on an Orchestra in this process."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import aclosing
from typing import Any, get_args

from orchestra.runtime import Orchestra
from orchestra.runtime.frame import current_frame
from orchestra.server.errands import Errand, Listener, Receipt, ServedModel
from orchestra.server.errors import ApiError
from orchestra.server.skills import complete_with
from orchestra_agents.agent import Agent
from orchestra_agents.context import Context, Tier
from orchestra_agents.extractor import Extractor
from orchestra_agents.skills import Skill
from orchestra_engine.completion import Chunk, Completion, Reading
from orchestra_engine.errors import InputError
from orchestra_engine.hub import DEFAULT_MODEL
from orchestra_engine.local.model import DEFAULT_CAPABILITIES, LocalModel
from orchestra_engine.protocols import Model
from orchestra_engine.request import ReadRequest, Request


class LocalBackend:
    def __init__(
        self,
        orchestra: Orchestra,
        agents: Mapping[str, Agent[Any, Any]],
        skills: Iterable[Skill] = (),
    ) -> None:
        """Each skill is a model, and an extractor among the agents."""
        self.orchestra = orchestra
        self.agents = dict(agents)
        self.skills: dict[str, Skill] = {}
        for skill in skills:
            if skill.name in (*self.agents, "default", "deep"):
                raise InputError(f"The name {skill.name!r} is taken. Rename {skill.folder}.")
            self.skills[skill.name], self.agents[skill.name] = skill, Extractor(skill=skill)
            self.agents[skill.name].name = skill.name

    async def start(self) -> dict[Tier, ServedModel]:
        for skill in self.skills.values():  # so that a wrong backbone is refused now
            async with self.orchestra.context(f"load {skill.name}") as ctx:
                await skill.attempt(ctx, skill.name)
        models = {tier: self.orchestra.model(tier) for tier in get_args(Tier)}
        return {tier: await self._served(tier, model) for tier, model in models.items() if model}

    async def _served(self, tier: Tier, model: Model) -> ServedModel:
        """Beside skills, the default model is loaded by the first request that needs it."""
        if self.skills and isinstance(model, LocalModel) and model.name == DEFAULT_MODEL:
            return ServedModel(model.name, DEFAULT_CAPABILITIES)
        await self.orchestra.load(tier)
        return ServedModel(model.name, await model.load())

    async def perform(self, errand: Errand, listener: Listener | None) -> Receipt:
        is_agent = errand.request is None
        skill = self.skills.get(errand.skill or "")
        agent = self.agents[errand.name] if is_agent else _ModelCall(errand, listener, skill)
        result = await self.orchestra.try_run(
            agent,
            agent.parse(errand.input) if is_agent else errand.request,
            timeout=errand.timeout,
            traceparent=errand.traceparent,
        )
        value = None
        if result.error is None:
            value = agent.dump(result.output) if is_agent else result.output
        return Receipt(
            value=value,
            error=None if result.error is None else ApiError.of(result.error),
            run_id=result.id,
            trace_id=result.steps.trace_id,
            usage=result.usage,
            phases=result.steps.phases,
        )

    async def problem(self) -> str | None:
        return None

    async def aclose(self) -> None:
        await self.orchestra.aclose()


class _ModelCall(Agent[Any, Any]):
    """A bare call to a model, as a run, so that it is traced and limited like any other."""

    def __init__(self, errand: Errand, listener: Listener | None, skill: Skill | None) -> None:
        self.name = errand.skill or errand.name
        self._skill = skill
        self._tier = errand.tier
        self._listener = listener

    async def run(
        self, ctx: Context, request: Request | ReadRequest, /
    ) -> Completion | Reading | None:
        if isinstance(request, ReadRequest):
            return await ctx.read(request, tier=self._tier)
        if self._skill:
            completion = await complete_with(ctx, self._skill, request)
            await self._tell(Chunk(text=completion.text, completion=completion))
            return completion
        if self._listener is None:
            return await ctx.complete(request, tier=self._tier)
        async with aclosing(ctx.stream(request, tier=self._tier)) as chunks:
            async for chunk in chunks:
                await self._tell(chunk)
        return chunk.completion

    async def _tell(self, chunk: Chunk) -> None:
        if self._listener and (frame := current_frame.get()):
            step = frame.step
            await self._listener(Receipt(value=chunk, run_id=step.span_id, trace_id=step.trace_id))
