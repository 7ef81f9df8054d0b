"""makers.json holds what each family's own code gave on the same tiny checkpoints and prompts.

docs/models.md names that code. `logits` are the first twelve, at the first mask that is denoised.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from orchestra_engine.local.native.kernels import instruction_sets
from tests.diffusion.driving import Driver
from tests.diffusion.tiny import CONFIGS, MASK, prompt_of

CASES = json.loads(Path(__file__).with_name("makers.json").read_text())


class LogitDriver(Driver):
    """The makers count the mask's own probability, which only random weights make large."""

    def run(self, segments):
        return super().run([replace(s, labels=range(12), allowed=()) for s in segments])


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['family']}-{case['prompt']}")
def test_logits_and_tokens_are_the_makers(load, case):
    driver = LogitDriver(load(case["family"], **case["options"]))
    job = driver.alone(prompt_of(case["prompt"]), case["max_tokens"])
    denoised = next(picks for [(segment, picks)] in driver.passes if MASK in segment.tokens)
    np.testing.assert_allclose(denoised.logits[0], case["logits"], atol=2e-3)
    assert job.output == case["tokens"]


@pytest.mark.parametrize("family", CONFIGS)
@pytest.mark.skipif(not instruction_sets(), reason="the native kernels were not built")
def test_the_int8_kernels_give_the_same_logits_in_every_pass(load, family):
    driver, tuned = LogitDriver(load(family)), load(family, precision="int8").backend
    driver.alone(prompt_of(70), 40, effort="instant")
    for [(segment, expected)] in driver.passes:
        [picks] = tuned.run([segment])
        if segment.reads:
            error = np.linalg.norm(picks.logits - expected.logits)
            assert error < 0.15 * np.linalg.norm(expected.logits)
