"""Runs the user's own checks."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import anyio.to_thread

from orchestra_agents.context import Context, LimitError
from orchestra_agents.validator.types import Reason

Check: TypeAlias = Callable[[Any], bool | str | Awaitable[bool | str | None] | None]
"""A user's check, which is called with the value or the claim.

It passes by returning None or True. It fails by returning False or a message, or by raising
`ValueError` or `AssertionError`.
"""


async def run_check(ctx: Context, check: Check, subject: Any) -> list[Reason]:
    name = getattr(check, "__name__", type(check).__name__)
    try:
        with ctx.step(name):
            answer = await anyio.to_thread.run_sync(check, subject, abandon_on_cancel=True)
            if inspect.isawaitable(answer):
                answer = await answer
    except (ValueError, AssertionError) as error:
        answer = str(error) or False
    except LimitError:
        raise
    except Exception as error:  # a broken check says nothing of the value
        message = f"The check {name} raised {type(error).__name__}: {error}"
        return [Reason(check=name, verdict="unknown", message=message)]
    if isinstance(answer, str):
        return [Reason(check=name, verdict="fail", message=answer)] if answer else []
    if answer is None or answer:
        return []
    return [Reason(check=name, verdict="fail", message=f"The check {name} failed.")]
