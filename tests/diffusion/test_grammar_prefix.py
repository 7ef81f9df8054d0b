"""Under a grammar, the longest prefix that it allows is accepted, and the rest is re-noised."""

import numpy as np
import pytest

from orchestra_engine.local.passes import Picks
from orchestra_engine.request import Regex, Request
from tests.diffusion.tiny import MASK


@pytest.mark.parametrize(
    ("written", "committed"),
    [
        ("12-ab34", "12-ab34"),  # forced text that the model wrote too does not end the prefix
        ("1x-ab34", "1"),
        ("12+ab34", "12-ab"),  # it is pinned all the same, but what followed the + is dropped
        ("12-ab3x", "12-ab3"),
    ],
)
def test_one_pass(load, written, committed):
    engine = load("llada")
    request = Request(prompt="x", format=Regex(r"\d\d-ab\d{4}"), max_tokens=12)
    canvas = engine.prepare(request, print)[0].canvas
    assert len(canvas.segment().reads) == 12
    sure = np.array([1] * len(written) + [0] * (12 - len(written)), np.float32)
    canvas.accept(
        Picks(tokens=engine.chat.encode(written.ljust(12, "0")), confidence=sure, entropy=1 - sure)
    )
    expected = engine.chat.encode("x" + committed)
    assert canvas.segment().tokens == expected + [MASK] * (12 - len(committed))
