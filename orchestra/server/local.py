"""Runs jobs on an Orchestra in this process."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any, get_args

from orchestra.runtime import Orchestra, Result
from orchestra.runtime.frame import Listener as EventListener
from orchestra.runtime.frame import current_frame
from orchestra.server.errors import ApiError
from orchestra.server.jobs import ApprovalDecision, BackendJob, JobResult, Listener, ServedModel
from orchestra.server.records import WatchedExtractor
from orchestra.server.runs import look_up, output_of, run_json
from orchestra.server.skills import complete_with
from orchestra_agents.agent import Agent
from orchestra_agents.context import Context, Tier
from orchestra_agents.extractor import Extractor
from orchestra_agents.skills import Skill
from orchestra_engine.completion import Chunk, Completion, Reading
from orchestra_engine.errors import InputError, UnsupportedError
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
        """Serves each of `skills` under its name, both as a model and as an extractor agent."""
        self.orchestra = orchestra
        self.agents = dict(agents)
        self.is_replica = False
        self.skills: dict[str, Skill] = {}
        for skill in skills:
            if skill.name in (*self.agents, "default", "deep"):
                raise InputError(f"The name {skill.name!r} is taken. Rename {skill.folder}.")
            self.skills[skill.name], self.agents[skill.name] = skill, Extractor(skill=skill)
            self.agents[skill.name].name = skill.name

    async def start(self) -> dict[Tier, ServedModel]:
        await self.orchestra.approvals()  # so that a database that cannot be used is refused now
        for skill in self.skills.values():  # so that a wrong backbone is refused now
            async with self.orchestra.context(f"load {skill.name}") as ctx:
                await skill.attempt(ctx, skill.name)
        models = {tier: self.orchestra.model(tier) for tier in get_args(Tier)}
        return {tier: await self._served(tier, model) for tier, model in models.items() if model}

    async def _served(self, tier: Tier, model: Model) -> ServedModel:
        """Loads a model and describes it.

        If skills are served, the default model is left for the first request that needs it to load.
        """
        if self.skills and isinstance(model, LocalModel) and model.name == DEFAULT_MODEL:
            return ServedModel(model.name, DEFAULT_CAPABILITIES)
        await self.orchestra.load(tier)
        return ServedModel(model.name, await model.load())

    async def perform(self, job: BackendJob, listener: Listener | None) -> JobResult:
        if job.session is not None or job.decision or job.query:
            self._require_shared_runs()
        if job.query is not None:
            answer = await look_up(self.orchestra, self.agents, job.query)
            return JobResult(value=answer, run_id="", trace_id="")
        skill = self.skills.get(job.skill or "")
        agent: Agent[Any, Any] | None
        if job.request is not None:
            result = await self.orchestra.try_run(
                _ModelCall(job, listener, skill),
                job.request,
                timeout=job.timeout,
                traceparent=job.traceparent,
                durable=False,
            )
            return _job_result(result, result.output if result.ok else None)
        on_event = listener and _relay_to(listener)
        if job.decision is not None:
            result = await self._decide(job.decision, on_event)
            agent = self.agents.get(result.steps.name)
        else:
            agent = WatchedExtractor(skill) if job.keeps_canvases else self.agents[job.name]
            result = await self.orchestra.try_run(
                agent,
                agent.parse(job.input),
                timeout=job.timeout,
                traceparent=job.traceparent,
                session=job.session,
                history=job.history,
                on_event=on_event,
                # Only the user's agents are durable. A built-in has no effects, so can be rerun.
                durable=agent is self.orchestra.agents.get(job.name),
            )
        if result.status == "waiting":
            self._require_shared_runs()
        job_result = _job_result(result, output_of(result, agent))
        text = result.text if job.wants_text and job_result.error is None else ""
        return replace(
            job_result, run=run_json(result, job_result.value, job_result.error), text=text
        )

    async def _decide(
        self, decision: ApprovalDecision, on_event: EventListener | None
    ) -> Result[Any]:
        if decision.approved:
            return await self.orchestra.approve(
                decision.approval, decision.arguments, on_event=on_event
            )
        return await self.orchestra.deny(decision.approval, decision.reason, on_event=on_event)

    def _require_shared_runs(self) -> None:
        if self.is_replica and not self.orchestra.is_durable:
            raise UnsupportedError(
                "Replicas share sessions and approvals only through a database. "
                "Give the orchestra durable=, or serve it with --durable."
            )

    async def keep_recovering(self) -> None:
        if self.orchestra.is_durable:
            await self.orchestra.keep_recovering()

    async def problem(self) -> str | None:
        return None

    async def aclose(self) -> None:
        await self.orchestra.aclose()


def _job_result(result: Result[Any], value: Any) -> JobResult:
    failure = None if result.status == "waiting" else result.error
    return JobResult(
        value=value,
        error=None if failure is None else ApiError.of(failure),
        run_id=result.id,
        trace_id=result.steps.trace_id,
        usage=result.usage,
        phases=result.steps.phases,
    )


def _relay_to(listener: Listener) -> EventListener:
    first: dict[str, Any] = {}

    async def relay(event: dict[str, Any]) -> None:
        if event["type"] == "run":  # it comes before all others
            first.update(event)
        await listener(
            JobResult(value=event, is_event=True, run_id=first["id"], trace_id=first["trace"])
        )

    return relay


class _ModelCall(Agent[Any, Any]):
    """A bare call to a model, as a run, so that it is traced and limited like any other."""

    def __init__(self, job: BackendJob, listener: Listener | None, skill: Skill | None) -> None:
        self.name = job.skill or job.name
        self._skill = skill
        self._tier = job.tier
        self._listener = listener

    async def run(
        self, ctx: Context, request: Request | ReadRequest, /
    ) -> Completion | Reading | None:
        if isinstance(request, ReadRequest):
            return await ctx.read(request, tier=self._tier)
        if self._skill:
            completion = await complete_with(ctx, self._skill, request)
            await self._notify(Chunk(text=completion.text, completion=completion))
            return completion
        if self._listener is None:
            return await ctx.complete(request, tier=self._tier)
        async with aclosing(ctx.stream(request, tier=self._tier)) as chunks:
            async for chunk in chunks:
                await self._notify(chunk)
        return chunk.completion

    async def _notify(self, chunk: Chunk) -> None:
        if self._listener and (frame := current_frame.get()):
            step = frame.step
            await self._listener(
                JobResult(value=chunk, is_event=True, run_id=step.span_id, trace_id=step.trace_id)
            )
