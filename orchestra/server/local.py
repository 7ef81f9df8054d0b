"""Performs jobs on an Orchestra in this process."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import aclosing
from typing import Any, get_args

from orchestra.runtime import Orchestra
from orchestra.runtime.frame import current_frame
from orchestra.server.errors import ApiError
from orchestra.server.jobs import Answer, Job, Listener, ServedModel
from orchestra_agents.agent import Agent
from orchestra_agents.context import Context, Tier
from orchestra_engine.completion import Completion, Reading
from orchestra_engine.request import ReadRequest, Request


class LocalBackend:
    def __init__(self, orchestra: Orchestra, agents: Mapping[str, Agent[Any, Any]]) -> None:
        self.orchestra = orchestra
        self.agents = agents

    async def start(self) -> dict[Tier, ServedModel]:
        await self.orchestra.load()
        models = {tier: self.orchestra.model(tier) for tier in get_args(Tier)}
        return {
            tier: ServedModel(model.name, await model.load())
            for tier, model in models.items()
            if model is not None
        }

    async def perform(self, job: Job, listener: Listener | None) -> Answer:
        is_agent = job.request is None
        agent = self.agents[job.name] if is_agent else _ModelCall(job, listener)
        result = await self.orchestra.try_run(
            agent,
            agent.parse(job.input) if is_agent else job.request,
            timeout=job.timeout,
            traceparent=job.traceparent,
        )
        value = None
        if result.error is None:
            value = agent.dump(result.output) if is_agent else result.output
        return Answer(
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

    def __init__(self, job: Job, listener: Listener | None) -> None:
        self.name = job.name
        self._tier = job.tier
        self._listener = listener

    async def run(
        self, ctx: Context, request: Request | ReadRequest, /
    ) -> Completion | Reading | None:
        if isinstance(request, ReadRequest):
            return await ctx.read(request, tier=self._tier)
        if self._listener is None:
            return await ctx.complete(request, tier=self._tier)
        frame = current_frame.get()
        assert frame is not None
        run_id, trace_id = frame.step.span_id, frame.step.trace_id
        async with aclosing(ctx.stream(request, tier=self._tier)) as chunks:
            async for chunk in chunks:
                await self._listener(Answer(value=chunk, run_id=run_id, trace_id=trace_id))
        return chunk.completion
