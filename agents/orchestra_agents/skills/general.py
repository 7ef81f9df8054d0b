"""The general skills, which fill slots that they know only by their descriptions.

One fills forms, and one chooses a tool or the lines that answer a question. The third has no slots:
it embeds a request near its tool, and a question near its answer.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Literal, TypeAlias

from orchestra_agents.context import Context
from orchestra_agents.retrieval.vectors import will_load
from orchestra_agents.skills.filler import Watcher, denoise
from orchestra_engine.request import Request
from orchestra_engine.slots import (
    DEFAULT_BACKBONE,
    KINDS,
    DescribedForm,
    DescribedSlot,
    SlotForm,
    SlotReading,
)

BACKBONE = DEFAULT_BACKBONE
GeneralSkill: TypeAlias = Literal["forms", "choices", "matching"]
_PROBE = DescribedSlot(name="", options=("",), many=True)


def weights_of(skill: GeneralSkill) -> Path:
    return Path(__file__).with_name("builtin") / skill / "slots.safetensors"


@cache
def load_general(skill: GeneralSkill) -> SlotForm:
    slots = () if skill == "matching" else KINDS
    return SlotForm(BACKBONE, slots, weights_of(skill).read_bytes(), is_builtin=True)


async def can_denoise(ctx: Context, notes: list[str]) -> bool:
    """Whether the record denoiser can run: encoders are on, and its backbone loads.

    A failure to load is added to `notes`.
    """
    if await ctx.encoder(BACKBONE) is None:
        return False
    return await will_load(
        ctx, "The record denoiser", partial(fill, ctx, "forms", "", [_PROBE]), notes
    )


async def fill(
    ctx: Context,
    skill: GeneralSkill,
    text: str,
    slots: Sequence[DescribedSlot],
    watch: Watcher | None = None,
) -> list[SlotReading]:
    """Fills the slots from the text with a general skill, in one pass.

    Raises `ContextWindowError` if the text and descriptions are too long.
    """
    form = DescribedForm(load_general(skill), slots)
    request = Request(prompt=text, form=form, max_tokens=len(slots), show_canvas=bool(watch))
    return [reading for reading in (await denoise(ctx, request, watch)).slots if reading]
