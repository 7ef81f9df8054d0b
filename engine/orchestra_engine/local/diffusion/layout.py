"""How a masked-diffusion family arranges its positions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class BlockLayout:
    mask: int
    attention: Literal["blocks", "prefix", "full"]
    """What a position sees.

    `blocks`: its own block and all earlier ones, in the prompt too.
    `prefix`: in the open block, that block and all before it; elsewhere, what precedes it.
    `full`: everything, so nothing can be cached, and blocks only limit where picks are accepted.
    """
    block: int = 32
    grid: Literal["prompt", "answer"] = "answer"
    """The position from which blocks are counted."""
    sub_block: int | None = None
    """A block is filled this many positions at a time, left to right."""
    shifted: bool = False
    """A position's token is read from the logits of the position before it."""

    @property
    def leads(self) -> bool:
        """Whether a block's first token is predicted by the pass that caches the previous block."""
        return self.attention == "prefix" or (self.attention == "blocks" and self.shifted)

    def block_at(self, position: int, prompt_length: int) -> range:
        origin = prompt_length if self.grid == "answer" else 0
        start = position - (position - origin) % self.block
        return range(max(start, 0), start + self.block)

    def sub_block_at(self, position: int, prompt_length: int) -> range:
        block, size = self.block_at(position, prompt_length), self.sub_block or self.block
        start = position - (position - block.start) % size
        return range(start, min(start + size, block.stop))
