"""The loop that `orchestra takeover` and a `ModelAgent` share."""

from __future__ import annotations

import atexit
import os
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from importlib.util import find_spec
from typing import Any, Self

import anyio
from anyio import to_thread

from orchestra.runtime.frame import current_frame
from orchestra.takeover.answers import is_answer
from orchestra.takeover.calls import ChoreCall, ChorePrompt, Decision, ProviderReply
from orchestra.takeover.finder import chore_of
from orchestra.takeover.recorder import CallEnded, Recorder, SkillBroken
from orchestra.takeover.store import KEEP_DAYS, Chore, require_usable, skill_folder, state_folder
from orchestra.takeover.teachers import TeachingScheduler
from orchestra.teaching.run import require_rate, resolve_backbone
from orchestra_agents.context import Context, Tier
from orchestra_agents.skills.filler import SkillVersion
from orchestra_agents.skills.folder import read_skill
from orchestra_engine.errors import InputError, ModelLoadError
from orchestra_engine.slots import DEFAULT_BACKBONE

SKILL_TIMEOUT_SECONDS = 2.0
"""A skill that is loading, or has a long queue, is not waited for beyond this."""


class Takeover:
    """Records a model's answers in the folder `state`, and learns to give them itself.

    Of the answers that it gives, at most `error_rate` differ from the model's. With `shadow` it
    learns and measures, and never answers.
    """

    def __init__(
        self,
        state: str | os.PathLike[str] | None = None,
        *,
        error_rate: float = 0.05,
        shadow: bool = False,
        keep_days: float = KEEP_DAYS,
        backbone: str = DEFAULT_BACKBONE,
    ) -> None:
        require_rate(error_rate)
        if not keep_days > 0:
            raise InputError(f"Recordings would be kept for {keep_days} days. Give more than 0.")
        if not find_spec("torch"):
            raise ModelLoadError("Teaching needs torch. Install Orchestra with its `local` extra.")
        self.folder, self._shadow = state_folder(state), shadow
        require_usable(self.folder)
        teachers = TeachingScheduler(self.folder, error_rate, resolve_backbone(backbone))
        self._recorder = Recorder(self.folder, teachers, keep_days, shadow)
        self._fillers: dict[tuple[str, int], SkillVersion] = {}
        atexit.register(self.close)

    async def decide(
        self, call: ChoreCall, context: Callable[[], AbstractAsyncContextManager[Context]]
    ) -> Decision:
        """Decides whether to answer locally.

        It never raises, so the call can always be forwarded.
        """
        if (found := chore_of(self._recorder.chores, call)) is None:
            return Decision()
        (chore, text), began = found, time.perf_counter()
        monitor = self._recorder.monitors.get((chore.id, chore.generation))
        if monitor is None or chore.is_paused or self._recorder.is_behind:
            return Decision()
        is_sampled = self._shadow or random.random() < monitor.sampled_share
        try:
            with anyio.fail_after(SKILL_TIMEOUT_SECONDS):
                filler = await self._filler(chore)
                async with context() as ctx:
                    attempt = await filler.attempt(ctx, text.strip())
        except Exception as error:
            if isinstance(error, InputError | ModelLoadError):
                self._recorder.notify(SkillBroken(chore.id, str(error)))
            return Decision(is_sampled=is_sampled)
        value, seconds = filler.shorthand.value(attempt.record), time.perf_counter() - began
        is_sure = attempt.doubt is None and is_answer(call.prompt, value)
        return Decision(chore.id, chore.generation, value, is_sure, is_sampled, seconds)

    def note(
        self,
        call: ChoreCall,
        decision: Decision,
        read_reply: Callable[[], ProviderReply | None] | None = None,
    ) -> None:
        """Records a call that has ended.

        If it was forwarded, `read_reply` gives the provider's reply.
        """
        self._recorder.notify(CallEnded(call, decision, read_reply))

    async def answer(
        self,
        ctx: Context,
        text: str,
        *,
        tier: Tier,
        instructions: str,
        schema: dict[str, Any] | None,
        settings: Any,
        ask: Callable[[], Awaitable[Any]],
        accept: Callable[[Any], bool],
    ) -> None:
        """Implements `orchestra_agents.declared.Learner`."""
        frame = current_frame.get()
        assert frame
        model = frame.run.resources.slot(frame.tier(tier)).model.name
        call = ChoreCall(ChorePrompt(model, instructions, schema, settings=settings), text)
        if not call.is_within_limits:
            await ask()
            return
        decision = await self.decide(call, lambda: nullcontext(ctx))
        if decision.is_local and accept(decision.value):
            ctx.annotate(source="local")
            self.note(call, decision)
            return
        ctx.annotate(source="upstream")
        began, value = time.perf_counter(), await ask()
        reply = ProviderReply(
            value, True, time.perf_counter() - began, frame.step.usage.cost or None
        )
        self.note(call, decision, lambda: reply)

    def close(self) -> None:
        """Writes pending recordings, and stops any teaching, which resumes the next time."""
        self._recorder.close()
        atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def _filler(self, chore: Chore) -> SkillVersion:
        if (filler := self._fillers.get(key := (chore.id, chore.generation))) is None:
            stored = await to_thread.run_sync(read_skill, skill_folder(self.folder, *key))
            live = {own: f for own, f in self._fillers.items() if own in self._recorder.monitors}
            filler = live.setdefault(key, SkillVersion(stored))
            self._fillers = live
        return filler
