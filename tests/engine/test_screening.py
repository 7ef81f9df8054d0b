"""The output matrix, read only where its sketch says that a token could matter."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.native.kernels import PANEL, Kernels, instruction_sets
from tests.engine.driving import native, reading
from tests.engine.tiny import VOCABULARY


def as_words(allowed):
    padded = np.pad(allowed, [(0, 0), (0, -allowed.shape[1] % PANEL)])
    return np.packbits(padded, axis=1, bitorder="little").view(np.uint32)


def screened(kernels, weight, rows, allowed, reaches):
    """What screening gives, and the whole product of the allowed outputs."""
    packed = kernels.pack(Projection(weight))
    sketch, outputs = kernels.sketch(packed, *weight.shape), len(weight)
    found = kernels.screen(packed, sketch, outputs, rows, as_words(allowed), np.float32(reaches))
    return found, np.where(allowed, kernels.multiply(packed, outputs, rows), -np.inf)


def assert_few_are_read(kernels, width=256):
    """Each row leans to one output, as a model's does. The weights share a large mean."""
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((4000, width), np.float32)
    rows = weight[::200] + rng.standard_normal((20, width), np.float32)
    weight += 3 * rng.standard_normal(width, np.float32)
    found, whole = screened(kernels, weight, rows, np.ones((20, 4000), bool), np.zeros(20))
    assert found.argmax(1).tolist() == list(range(0, 4000, 200))
    np.testing.assert_array_equal(found.max(1), whole.max(1))
    assert np.isfinite(found).mean() < 0.03


@pytest.mark.parametrize("width", [256, 5000])
def test_a_clear_winner_is_found_by_reading_little(instruction_set, width):
    assert_few_are_read(Kernels(instruction_set, 2), width)


@pytest.mark.parametrize("name", instruction_sets())
@given(
    st.integers(1, 30), st.integers(1, 700), st.integers(1, 200), st.sampled_from([0.01, 0.5, 1])
)
def test_what_is_within_reach_has_the_whole_products_value(name, count, outputs, width, share):
    rng = np.random.default_rng(outputs)
    weight, rows = (rng.standard_normal((n, width), np.float32) for n in (outputs, count))
    weight *= rng.lognormal(0, 0.7, (outputs, 1))
    allowed, reaches = rng.random((count, outputs)) < share, rng.choice([0, 4, np.inf], count)
    found, whole = screened(Kernels(name, 2), weight, rows, allowed, reaches)
    kept = np.isfinite(found)
    np.testing.assert_array_equal(found[kept], whole[kept])
    missed = allowed & ~kept & (whole >= (whole.max(1) - reaches)[:, None])
    assert not missed[np.isinf(reaches)].any()
    if width >= 64:  # the bound is statistical, and needs as many inputs as any real model has
        assert missed.sum() <= 1
    alone, _ = screened(Kernels(name, 1), weight, rows[-1:], allowed[-1:], reaches[-1:])
    np.testing.assert_array_equal(alone[0], found[-1])


@pytest.mark.parametrize("value", [0, 1e30, np.inf, np.nan])
def test_a_degenerate_row_leaves_the_others_alone(instruction_set, value):
    rng = np.random.default_rng(0)
    weight, rows = (rng.standard_normal((n, 64), np.float32) for n in (100, 3))
    rows[1] = value
    kernels, allowed = Kernels(instruction_set, 2), np.ones((3, 100), bool)
    found, whole = screened(kernels, weight, rows, allowed, np.zeros(3))
    np.testing.assert_array_equal(found.max(1), whole.max(1))


@pytest.mark.parametrize("wrong", range(5))
def test_arrays_of_the_wrong_shape_are_refused(instruction_set, wrong):
    kernels, rows = Kernels(instruction_set, 1), np.ones((2, 64), np.float32)
    packed = kernels.pack(Projection(np.ones((40, 64), np.float32)))
    masks, reaches = np.ones((2, 2), np.uint32), np.zeros(2, np.float32)
    arrays = [packed, kernels.sketch(packed, 40, 64), rows, masks, reaches]
    arrays[wrong] = arrays[wrong][:-1]
    with pytest.raises(ValueError, match=r"shape|counts"):
        kernels.screen(*arrays[:2], 40, *arrays[2:])


def test_a_grammar_bars_a_pick_but_not_a_label(tiny, instruction_set):
    backend, whole = native(tiny, Kernels(instruction_set, 2)), reading([3, 4, 5], [0])
    logits = backend.run([whole])[0].logits
    odd = as_words(np.arange(VOCABULARY)[None] % 2 == 1)[0].view(np.uint8)
    masked = replace(whole, allowed=[odd, None, odd])
    labelled, plain = backend.run([masked, replace(masked, pages=[1], labels=None)])
    best = [1 + 2 * logits[0, 1::2].argmax(), logits[1].argmax(), 1 + 2 * logits[2, 1::2].argmax()]
    assert labelled.tokens == plain.tokens == best
    np.testing.assert_array_equal(labelled.logits, logits)
