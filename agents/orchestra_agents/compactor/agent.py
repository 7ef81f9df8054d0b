"""The compactor agent."""

from __future__ import annotations

import time

from anyio import to_thread

from orchestra_agents.agent import Agent
from orchestra_agents.compactor.compaction import Job
from orchestra_agents.compactor.notes import plan_notes, write_notes
from orchestra_agents.compactor.tokens import TokenCounter
from orchestra_agents.compactor.types import Compaction, CompactionInput
from orchestra_agents.context import Context
from orchestra_agents.transcripts import load_transcript
from orchestra_engine.errors import InputError
from orchestra_engine.hub import DEFAULT_MODEL

_WRAP_UP_SECONDS = 0.25


class Compactor(Agent[CompactionInput, Compaction]):
    """Fits a coding agent's conversation into a token budget.

    `tokenizer` is a hub id, a folder or a tokenizer.json. The notes get `notes_timeout` seconds,
    loading the model included, or what the run's own deadline leaves.
    """

    name = "compactor"
    description = "Compacts a coding agent's conversation so that it fits a token budget."

    def __init__(
        self,
        *,
        notes: bool = True,
        notes_timeout: float | None = None,
        tokenizer: str = DEFAULT_MODEL,
    ) -> None:
        if notes_timeout is not None and not notes_timeout > 0:
            raise InputError(f"The time limit for notes is {notes_timeout}. Give more than 0 s.")
        self._notes, self._notes_timeout, self._tokenizer = notes, notes_timeout, tokenizer

    async def run(self, ctx: Context, input: CompactionInput, /) -> Compaction:
        task = self.parse(input)
        with ctx.step("read"):
            job = await to_thread.run_sync(self._read, task)
        if self._notes and job.is_needed and ctx.has_model():
            result = await self._run_with_notes(ctx, job)
        else:
            with ctx.step("select"):
                result = await to_thread.run_sync(job.run)
        ctx.annotate(
            rung=result.rung, tokens_before=result.tokens_before, tokens_after=result.tokens_after
        )
        return result

    def _read(self, task: CompactionInput) -> Job:
        transcript = load_transcript(task.messages, to=task.to, user_turns=task.user_turns)
        return Job(transcript, task.budget, TokenCounter(self._tokenizer), task.keep_thinking)

    async def _run_with_notes(self, ctx: Context, job: Job) -> Compaction:
        with ctx.step("digest"):
            digests = await to_thread.run_sync(plan_notes, job.history, job.room)
        timeout, result = self._notes_timeout, None
        if ctx.remaining is not None:
            # Have the model-free result in hand, and leave time to select once more.
            start = time.monotonic()
            with ctx.step("select"):
                result = await to_thread.run_sync(job.run)
            left = (ctx.remaining or 0) - 2 * (time.monotonic() - start) - _WRAP_UP_SECONDS
            timeout = max(0.0, min(left, timeout or left))
        written = await write_notes(ctx, digests, timeout)
        if written.notes or result is None:
            with ctx.step("select"):
                result = await to_thread.run_sync(job.run, written.notes)
        written.report(result)
        return result
