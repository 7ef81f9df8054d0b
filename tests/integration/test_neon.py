"""The NEON kernels, cross-compiled and run under qemu. This shows correctness, not speed."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from orchestra_engine.local import native as package
from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.native.kernels import Kernels
from tests.engine.driving import native, opened, reading
from tests.engine.test_screening import assert_few_are_read
from tests.engine.tiny import VOCABULARY, save_tiny
from tests.records.test_network import assert_gradients_match_torch, assert_matches_torch
from tests.records.tiny import save_tiny_encoder

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
SOURCES = Path(package.__file__).with_name("csrc")

pytestmark = pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(EMULATOR)), reason=f"needs {COMPILER}, {EMULATOR}"
)


class Emulated(Kernels):
    def __init__(self, folder):
        super().__init__("neon", 2)
        self._folder = folder
        sources = [path for path in SOURCES.glob("*.c") if path.name != "module.c"]
        sources.append(Path(__file__).with_name("neon_harness.c"))
        flags = ["-O3", "-ffp-contract=off", "-static", "-pthread", f"-I{SOURCES}"]
        subprocess.run([COMPILER, *flags, *sources, "-lm", "-o", folder / "harness"], check=True)

    def pack(self, projection):
        weight, bias = projection.weight, projection.bias
        bias = np.zeros(len(weight), np.float32) if bias is None else bias
        packed = np.zeros(self.packed_size(*weight.shape), np.int8)
        self._call("pack", weight.shape, [weight, bias, packed])
        return packed

    def multiply(self, packed, outputs, rows):
        out = np.zeros((len(rows), outputs), np.float32)
        self._call("multiply", [outputs, rows.shape[1], len(rows)], [packed, rows, out])
        return out

    def sketch(self, packed, outputs, width):
        sketch = np.zeros(self.sketch_size(outputs, width), np.int8)
        self._call("sketch", [outputs, width], [packed, sketch])
        return sketch

    def screen(self, packed, sketch, outputs, rows, masks, reaches):
        out = np.zeros((len(rows), outputs), np.float32)
        arrays = [packed, sketch, rows, masks, reaches, out]
        self._call("screen", [outputs, rows.shape[1], len(rows)], arrays)
        return out

    def forward(self, decoder, *arrays, adapters):
        inner, heads, qk_norm, eps, *held = decoder
        sizes = [*held[3].shape, len(arrays[0]), *arrays[-1].shape]
        self._call("forward", [inner, heads, int(qk_norm), eps, *sizes], [*held, *arrays])

    def encode(self, encoder, sequences, stream, adapters):
        numbers = [*self._sizes(encoder, stream), len(sequences), len(adapters)]
        self._call("encode", numbers, [*encoder[4:], sequences, stream, *adapters])

    def train(self, encoder, *arrays):
        is_backward = arrays[-1] is not None
        numbers = [*self._sizes(encoder, arrays[5]), len(arrays[2]), int(is_backward)]
        self._call("train", numbers, [*encoder[4:], *arrays[: 6 + is_backward]])

    @staticmethod
    def _sizes(encoder, stream):
        *switches, _, gains, turns = encoder
        return [*switches, len(gains), turns.shape[1], stream.shape[1]]

    def _call(self, verb, numbers, arrays):
        files = [self._folder / chr(ord("a") + index) for index in range(len(arrays))]
        for file, array in zip(files, arrays, strict=True):
            array.tofile(file)
        command = [EMULATOR, "-cpu", "neoverse-n1", "harness", verb, *map(str, numbers)]
        subprocess.run(command, cwd=self._folder, check=True)
        for file, array in zip(files, arrays, strict=True):
            array[...] = np.fromfile(file, array.dtype).reshape(array.shape)


@pytest.fixture(scope="module")
def neon(tmp_path_factory):
    return Emulated(tmp_path_factory.mktemp("neon"))


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 33, 65), (7, 17, 200), (13, 64, 64), (29, 95, 7)])
def test_products_match_float32_on_odd_shapes(neon, shape):
    (count, outputs, width), rng = shape, np.random.default_rng(0)
    weight, rows = (rng.standard_normal((n, width), np.float32) for n in (outputs, count))
    bias = rng.standard_normal(outputs, np.float32)
    product = neon.multiply(neon.pack(Projection(weight, bias)), outputs, rows)
    np.testing.assert_allclose(product, rows @ weight.T + bias, atol=0.08 * width**0.5)


def test_screening_finds_a_clear_winner_by_reading_little(neon):
    assert_few_are_read(neon)


@pytest.mark.parametrize(("kind", "head_dim"), [("qwen2", 16), ("qwen3", 48)])
def test_a_pass_matches_torch_whole_or_in_parts(neon, tmp_path, kind, head_dim):
    save_tiny(tmp_path, kind, head_dim=head_dim)
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=75).tolist()
    segments = [reading(tokens, [9, 2, 30, 4, 5]), reading(tokens[:19], [0, 1], visible=[19] * 19)]
    with opened(tmp_path, precision="float32") as oracle:
        expected = oracle.backend.run(segments)
    backend = native(tmp_path, neon)
    found = backend.run(segments)
    for ours, exact in zip(found, expected, strict=True):
        assert (ours.logits - exact.logits).std() < 0.05 * exact.logits.std()
    [last] = backend.run([reading(tokens[70:], segments[0].pages, start=70)])
    np.testing.assert_array_equal(last.logits, found[0].logits[70:])


def test_the_encoder_and_its_gradients_match_torch(neon, tmp_path):
    save_tiny_encoder(tmp_path)
    assert_matches_torch(tmp_path, neon)
    assert_gradients_match_torch(tmp_path, neon)
