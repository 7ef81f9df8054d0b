"""The general skill, which fills slots that it knows only by their descriptions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from orchestra_agents.context import Context
from orchestra_agents.retrieval.vectors import will_load
from orchestra_agents.skills.filler import Watcher, denoise
from orchestra_engine.request import Request
from orchestra_engine.slots import KINDS, DescribedForm, DescribedSlot, SlotForm, SlotReading

BACKBONE = "ibm-granite/granite-embedding-english-r2"
WEIGHTS = Path(__file__).with_name("builtin") / "general" / "slots.safetensors"
_PROBE = DescribedSlot(name="", options=("",), many=True)


@cache
def general_skill() -> SlotForm:
    return SlotForm(BACKBONE, KINDS, WEIGHTS.read_bytes())


async def can_denoise(ctx: Context, notes: list[str]) -> bool:
    """False if encoders are off, or if the backbone does not load, which `notes` then says."""
    if await ctx.encoder(BACKBONE) is None:
        return False
    return await will_load(ctx, "The record denoiser", partial(fill, ctx, "", [_PROBE]), notes)


async def fill(
    ctx: Context, text: str, slots: Sequence[DescribedSlot], watch: Watcher | None = None
) -> list[SlotReading]:
    """In one pass. Raises `ContextWindowError` if the text and descriptions are too long."""
    form = DescribedForm(general_skill(), slots)
    request = Request(prompt=text, form=form, max_tokens=len(slots), show_canvas=bool(watch))
    return [reading for reading in (await denoise(ctx, request, watch)).slots if reading]
