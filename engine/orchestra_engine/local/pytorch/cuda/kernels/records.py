"""The records of `pass_input.py`, as constants that a kernel can use."""

import triton.language as tl

from orchestra_engine.local.passes import PAGE
from orchestra_engine.local.pytorch.cuda.pass_input import PICK_WORDS, LogitsRead, Tile

PAGE_SIZE = tl.constexpr(PAGE)
PICK_SIZE = tl.constexpr(PICK_WORDS)

TILE_SIZE = tl.constexpr(len(Tile._fields))
TILE_ROW, TILE_ROWS, TILE_TABLE, TILE_REACH = map(tl.constexpr, range(len(Tile._fields)))

READ_SIZE = tl.constexpr(len(LogitsRead._fields))
(
    READ_ROW,
    READ_TEMPERATURE,
    READ_TOP_P,
    READ_DRAW,
    READ_WANTS_CONFIDENCE,
    READ_MASK,
    READ_LABELS,
    READ_LABEL_COUNT,
    READ_LOGITS,
    READ_STATES,
) = map(tl.constexpr, range(len(LogitsRead._fields)))
