"""The compactor agent."""

from __future__ import annotations

import time

from anyio import to_thread

from orchestra_agents.agent import Agent
from orchestra_agents.coding.compaction.handover import write_notes
from orchestra_agents.coding.compaction.pipeline import CompactionPipeline
from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.coding.compaction.types import CompactorInput, CompactorOutput
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_agents.context import Context
from orchestra_engine.errors import InputError
from orchestra_engine.hub import BUDGET_TOKENIZER

_WRAP_UP_SECONDS = 0.25


class Compactor(Agent[CompactorInput, CompactorOutput]):
    """Fits a coding agent's conversation into a token budget.

    `tokenizer` is a hub id, a folder or a tokenizer.json. A deep model, or a fast one that is not
    small, adds notes. They get `notes_timeout` seconds, or what the run's own deadline leaves.
    """

    name = "compactor"
    description = "Compacts a coding agent's conversation so that it fits a token budget."

    def __init__(
        self,
        *,
        notes: bool = True,
        notes_timeout: float | None = None,
        tokenizer: str = BUDGET_TOKENIZER,
    ) -> None:
        if notes_timeout is not None and not notes_timeout > 0:
            raise InputError(f"The time limit for notes is {notes_timeout}. Give more than 0 s.")
        self._notes, self._notes_timeout, self._tokenizer = notes, notes_timeout, tokenizer

    async def run(self, ctx: Context, input: CompactorInput, /) -> CompactorOutput:
        task = self.parse(input)
        with ctx.step("read"):
            work = await to_thread.run_sync(self._read, task)
        start = time.monotonic()
        with ctx.step("select"):
            result = await to_thread.run_sync(work.run, task.budget)
        if self._notes and work.tokens_before > task.budget:
            timeout = self._notes_timeout
            if ctx.remaining is not None:  # leave time to select once more
                left = ctx.remaining - 2 * (time.monotonic() - start) - _WRAP_UP_SECONDS
                timeout = max(0.0, min(left, timeout or left))
            written = await write_notes(ctx, work.history, task.budget - work.minimum, timeout)
            if written.notes:
                with ctx.step("select"):
                    result = await to_thread.run_sync(work.run, task.budget, written.notes)
            written.report(result)
        ctx.annotate(
            rung=result.rung, tokens_before=result.tokens_before, tokens_after=result.tokens_after
        )
        return result

    def _read(self, task: CompactorInput) -> CompactionPipeline:
        transcript = load_transcript(task.messages, to=task.to, user_turns=task.user_turns)
        return CompactionPipeline(transcript, TokenCounter(self._tokenizer), task.keep_thinking)
