"""The native kernels, for every instruction set that this CPU has."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.linalg import hadamard

from orchestra import InputError
from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.native.kernels import Kernels, instruction_sets
from orchestra_engine.local.passes import Segment
from orchestra_engine.local.pytorch.eager import EagerBackend
from tests.engine.driving import checkpoint_of, native, opened, reading
from tests.engine.tiny import VOCABULARY, save_tiny


def test_the_kernels_were_built():
    assert instruction_sets()


@pytest.mark.parametrize("name", instruction_sets())
@given(st.integers(1, 40), st.integers(1, 100), st.integers(1, 2500), st.integers(1, 3))
@example(13, 33, 1025, 2)  # one input more than are quantised together
def test_products_match_torch_on_odd_shapes(name, rows, outputs, width, threads):
    torch.manual_seed(rows)
    weight, bias, inputs = (
        torch.randn(outputs, width),
        torch.randn(outputs),
        torch.randn(rows, width),
    )
    kernels = Kernels(name, threads)
    packed = kernels.pack(Projection(weight.numpy(), bias.numpy()))
    product = kernels.multiply(packed, outputs, inputs.numpy())
    scale = inputs.norm(dim=1)[:, None] * weight.norm(dim=1) / width**0.5
    error = torch.from_numpy(product) - torch.nn.functional.linear(inputs, weight, bias)
    assert (error.abs() <= 0.06 * scale + 1e-5).all()
    alone = Kernels(name, 1).multiply(packed, outputs, inputs[-1:].numpy())
    np.testing.assert_array_equal(alone[0], product[-1])


@pytest.mark.parametrize("name", instruction_sets())
@given(st.lists(st.sampled_from([-1, 0, 0, 1]), min_size=64, max_size=64))
def test_the_largest_sums_do_not_overflow(name, signs):
    """After the kernels' rotation, weights and inputs are all extremes that agree in sign."""
    rows = (np.array([signs, np.abs(signs)]) @ hadamard(64)).astype(np.float32)
    rows, kernels = np.concatenate([rows, -rows]), Kernels(name, 1)
    product = kernels.multiply(kernels.pack(Projection(rows)), 4, rows)
    np.testing.assert_allclose(product, rows @ rows.T, rtol=0.02, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "heads", "kv_heads", "head_dim", "hidden"),
    [("qwen2", 7, 1, 16, 112), ("qwen3", 3, 3, 48, 50), ("llama", 4, 2, 128, 68)],
)
@pytest.mark.parametrize("block", [1, 4, 128], ids=["causal", "blocks", "full"])
def test_a_pass_matches_torch_on_odd_shapes(
    tmp_path, instruction_set, kind, heads, kv_heads, head_dim, hidden, block
):
    """Under full attention a random model's rows are all alike, so one model is one sample."""
    sizes = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": head_dim}
    rng = np.random.default_rng(0)
    segments, errors = [], []
    for length, pages in [(83, [9, 2, 30, 4, 5, 11]), (1, [0]), (17, [7, 6])]:
        visible = [min((position // block + 1) * block, length) for position in range(length)]
        segments.append(reading(rng.integers(VOCABULARY, size=length).tolist(), pages, 0, visible))
    for seed in range(3):
        folder = tmp_path / str(seed)
        save_tiny(folder, kind, seed, hidden_size=hidden, intermediate_size=80, **sizes)
        expected = EagerBackend(checkpoint_of(folder), 32, "cpu", "float32").run(segments)
        found = native(folder, Kernels(instruction_set, 2)).run(segments)
        pairs = zip(found, expected, strict=True)
        errors.append([(a.logits - b.logits).std() / b.logits.std() for a, b in pairs])
    assert (np.sqrt(np.square(errors).mean(axis=0)) < 0.05).all()


@pytest.mark.parametrize("position", [15, 16, 19])
def test_a_fork_reads_what_its_own_text_would_and_leaves_nothing(tiny, instruction_set, position):
    tokens = np.random.default_rng(2).integers(VOCABULARY, size=21).tolist()
    backend = native(tiny, Kernels(instruction_set, 2))
    plain, other = backend.run([reading(tokens, [3, 5]), reading([*tokens[:position], 7], [0, 1])])
    forked = reading(tokens[:20], [8, 2])
    forked.forks = [reading([9], (), position), reading([7], (), position)]
    [picks] = backend.run([forked])
    np.testing.assert_array_equal(picks.forks[1].logits[0], other.logits[-1])
    [last] = backend.run([reading(tokens[20:], [8, 2], 20)])
    np.testing.assert_array_equal(np.concatenate([picks.logits, last.logits]), plain.logits)


def test_an_instruction_set_can_be_forced(tiny, instruction_set, monkeypatch):
    monkeypatch.setenv("ORCHESTRA_INSTRUCTION_SET", instruction_set)
    with opened(tiny) as engine:
        assert instruction_set in engine.backend.description
    monkeypatch.setenv("ORCHESTRA_INSTRUCTION_SET", "mmx")
    with pytest.raises(InputError, match=instruction_set), opened(tiny):
        pass


def test_a_row_does_not_depend_on_its_pass_or_the_threads(tiny, instruction_set):
    tokens = np.random.default_rng(1).integers(VOCABULARY, size=150).tolist()
    whole = native(tiny, Kernels(instruction_set, 1)).run([reading(tokens, range(10))])[0].logits
    backend, parts = native(tiny, Kernels(instruction_set, 3)), []
    for start, end in [(0, 1), (1, 14), (14, 79), (79, 81), (81, 150)]:
        neighbour = reading(tokens[: end % 13 + 1], [0])
        parts.append(backend.run([neighbour, reading(tokens[start:end], range(20, 30), start)])[1])
    np.testing.assert_array_equal(np.concatenate([part.logits for part in parts]), whole)


@pytest.mark.parametrize(
    "segment",
    [
        reading([5], [32]),
        reading([5], [-1]),
        reading([5] * 17, [0]),
        reading([5], [0] * 65, start=1024),
        reading([5], [0], start=-1),
        reading([5], [0], visible=[17]),
        reading([5, 5], [0], visible=[1, 1]),
        Segment(tokens=[5], start=0, pages=[0], reads=[1]),
        Segment(tokens=[5, 5], start=0, pages=[0], reads=[1, 0]),
    ],
)
def test_a_pass_that_is_out_of_range_is_refused(tiny, instruction_set, segment):
    with pytest.raises(ValueError, match="out of range"):
        native(tiny, Kernels(instruction_set, 1)).run([segment])


@pytest.mark.parametrize(
    ("outputs", "rows"),
    [
        (65, np.ones((2, 64), np.float32)),
        (40, np.ones((2, 65), np.float32)),
        (40, np.ones((2, 64), np.float64)),
        (40, np.ones((2, 128), np.float32)[:, ::2]),
        (40, np.ones(64, np.float32)),
        (40, np.ones((0, 64), np.float32)),
    ],
)
def test_a_product_of_the_wrong_shape_is_refused(instruction_set, outputs, rows):
    kernels = Kernels(instruction_set, 1)
    packed = kernels.pack(Projection(np.ones((40, 64), np.float32)))
    with pytest.raises(ValueError, match=r"shape|type|contiguous|counts"):
        kernels.multiply(packed, outputs, rows)


def test_packed_weights_that_were_cut_short_are_packed_again(tmp_path, instruction_set):
    save_tiny(tmp_path)
    kernels, segment = Kernels(instruction_set, 1), reading([3, 4, 5], [0])
    expected = native(tmp_path, kernels).run([segment])[0].logits
    [file] = (tmp_path / "packed").rglob("*.int8")
    whole = file.read_bytes()
    file.write_bytes(whole[:1000])
    np.testing.assert_array_equal(native(tmp_path, kernels).run([segment])[0].logits, expected)
    assert file.read_bytes() == whole


def test_without_the_kernels_plain_torch_runs_and_says_so_once(tiny):
    program = f"""
import sys
sys.modules["orchestra_engine.local.native._kernels"] = None
from orchestra.cli import dispatch
arguments = ["generate", "Hi", "--model", {str(tiny)!r}, "--choice", "yes"]
sys.exit(dispatch(arguments) or dispatch(arguments))
"""
    done = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        env=os.environ | {"ORCHESTRA_DEVICE": "cpu"},
    )
    assert (done.returncode, done.stdout) == (0, "yes\nyes\n")
    assert done.stderr.count("plain torch") == 1
