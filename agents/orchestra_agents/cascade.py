"""The one way in which an agent that is in doubt asks a model further up the cascade."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias, TypeVar

from orchestra_agents.context import Context, Tier
from orchestra_engine.errors import ContextWindowError, ModelError, ModelLoadError, UnsupportedError

T = TypeVar("T")

Cause: TypeAlias = Literal[
    "failed validation", "low confidence", "invalid output", "model error", "timeout", "audit"
]

MODEL_FAILURES = (ModelError, ContextWindowError, UnsupportedError, TimeoutError)


@dataclass(frozen=True)
class Escalated(Generic[T]):
    """Wraps a model's answer, so that an answer of None differs from no answer."""

    value: T


async def escalate(
    ctx: Context,
    ask: Callable[[], Awaitable[T]],
    notes: list[str],
    *,
    cause: Cause = "low confidence",
    tier: Tier = "deep",
    required: bool = False,
) -> Escalated[T] | None:
    """Calls `ask` if the tier has a model. Returns None if there is none, or if it fails.

    A failure is added to `notes`, and the caller keeps its earlier answer. A caller with no earlier
    answer sets `required`, so that a failure is raised. A fast model's failure to load is always
    raised, since every other step will need that model too.
    """
    if not ctx.has_model(tier):
        return None
    try:
        with ctx.fallback(cause) if tier == "deep" else nullcontext():
            return Escalated(await ask())
    except MODEL_FAILURES as error:
        if required or (tier == "fast" and isinstance(error, ModelLoadError)):
            raise
        notes.append(f"The {tier} model failed. {error}")
        return None
