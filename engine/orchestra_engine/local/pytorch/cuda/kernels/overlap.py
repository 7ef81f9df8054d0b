# mypy: allow-untyped-decorators
"""Lets a kernel start while the one before it runs (programmatic dependent launch, from Hopper on).

Until it has called `await_inputs`, a kernel may only read the weights and the order, and must not
return: the next kernel relies on it having waited for all the earlier ones.
"""

import triton
import triton.language as tl
from triton.language.extra import cuda


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        cuda.gdc_launch_dependents()
        cuda.gdc_wait()


@triton.jit
def prefetch(start: tl.tensor, count: tl.tensor) -> None:
    """Asks for `count` 16-bit values to be brought into the L2 cache, a line of 64 at a time."""
    for first in range(0, count, 256 * 64):
        lines = start + tl.minimum(first + tl.arange(0, 256) * 64, count - 1)
        tl.inline_asm_elementwise(
            "prefetch.global.L2 [$1]; mov.b32 $0, 0;", "=r,l", [lines], tl.int32, False, 1
        )
