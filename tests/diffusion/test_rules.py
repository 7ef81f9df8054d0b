"""Accepting, revising and effort."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra_engine.errors import InputError
from orchestra_engine.local.diffusion.rules import Rule
from tests.diffusion.driving import Driver
from tests.diffusion.tiny import MASK, prompt_of

CONFIDENCE = np.array([0.95, 0.4, 0.99, 0.91], np.float32)
ENTROPY = np.array([0.3, 2.0, 0.05, 0.2], np.float32)
ENDLESS = {"stop_tokens": frozenset()}


@pytest.mark.parametrize(
    ("rule", "anywhere", "in_order"),
    [
        (Rule(threshold=0.9), [2, 0, 3], [0]),
        (Rule(threshold=0.3), [2, 0, 3, 1], [0, 1, 2, 3]),
        (Rule(threshold=1.0), [2], [0]),
        (Rule(entropy_bound=0.1), [2, 3], [0]),
        (Rule(entropy_bound=0.4), [2, 3, 0], [0, 1, 2]),
    ],
)
def test_what_a_rule_accepts(rule, anywhere, in_order):
    assert rule.choose(CONFIDENCE, ENTROPY) == anywhere
    assert rule.choose(CONFIDENCE, ENTROPY, in_order=True) == in_order


@given(st.integers(1, 64), st.integers(1, 80))
def test_fixed_steps_share_a_block_evenly(width, steps):
    counts = []
    while sum(counts) < width:
        counts.append(Rule(steps=steps).quota(width, width - sum(counts), len(counts)))
    assert (sum(counts), len(counts)) == (width, min(steps, width))
    assert max(counts) - min(counts) <= 1


@pytest.mark.parametrize("family", ["a2d-bd3lm", "fast-dllm", "nemotron", "llada", "gemma"])
def test_more_effort_takes_more_passes(load, family):
    driver = Driver(load(family))
    efforts = ("instant", "low", "medium", "high")
    passes = [driver.alone(prompt_of(20), 32, effort=e, **ENDLESS).passes for e in efforts]
    assert passes[0] < passes[1] < passes[2] <= passes[3]


def test_a_looser_entropy_bound_takes_fewer_passes(load):
    tight, loose = (
        Driver(load("llada", entropy_bound=bound)).alone(prompt_of(20), 32, **ENDLESS)
        for bound in (0.01, 5.0)
    )
    assert loose.passes < tight.passes / 2


def test_revision_masks_the_most_doubtful_tokens_and_writes_them_again(load):
    plain = Driver(load("a2d-bd3lm", steps=1)).alone(prompt_of(20), 32, **ENDLESS)
    driver = Driver(load("a2d-bd3lm", steps=1, revise=True))
    revised = driver.alone(prompt_of(20), 32, **ENDLESS)
    [(_, first)], [(second, rewritten)] = driver.passes
    doubtful = sorted(np.argsort(first.confidence)[: min((first.confidence < 0.5).sum(), 8)])
    assert second.reads == doubtful
    assert second.tokens == [MASK if at in doubtful else t for at, t in enumerate(plain.output)]
    assert [revised.output[at] for at in doubtful] == rewritten.tokens
    assert revised.output != plain.output


def test_the_mask_is_never_written(load):
    driver = Driver(load("llada", steps=1))
    for seed in range(8):  # so hot that every token is about as likely
        job = driver.alone(prompt_of(9), 200, temperature=1e3, seed=seed, **ENDLESS)
        assert MASK not in job.output


def test_options_come_from_code_then_the_environment(load, monkeypatch):
    def passes(effort=None, **options):
        driver = Driver(load("llada", **options))
        return driver.alone(prompt_of(20), 32, effort=effort, **ENDLESS).passes

    monkeypatch.setenv("ORCHESTRA_STEPS", "3")
    assert (passes(), passes(steps=5), passes(threshold=1e-6)) == (3, 5, 1)
    assert passes(effort="high") > 5
    monkeypatch.setenv("ORCHESTRA_STEPS", "many")
    with pytest.raises(InputError, match="ORCHESTRA_STEPS is 'many'"):
        load("llada")
