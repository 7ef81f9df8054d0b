"""Plain torch against transformers, and the kernels against plain torch, in both directions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from orchestra import ModelLoadError
from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.native.kernels import Kernels
from orchestra_engine.local.records.backbone import Backbone
from orchestra_engine.local.records.layout import Layout
from orchestra_engine.local.records.native import NativeEncoder
from orchestra_engine.local.records.plain import NumpyEncoder
from orchestra_engine.local.records.pytorch import TorchEncoder
from orchestra_engine.local.records.tokens import Tokenizer
from orchestra_engine.slots import DEFAULT_BACKBONE
from orchestra_engine.training.records.loss import NoisedCanvas
from orchestra_engine.training.records.network import TrainableEncoder
from tests.engine.tiny import save_tiny
from tests.records.tiny import SLOTS, random_weights, save_tiny_encoder

LENGTHS = [1, 7, 16, 21, 65, 150]


def canvases(encoder, skills, lengths=LENGTHS):
    draw = np.random.default_rng(0)
    return [
        (encoder.embedding[draw.integers(256, size=n)].astype(np.float32), skills[at % len(skills)])
        for at, n in enumerate(lengths)
    ]


def without_skill(backbone):
    """Its outputs are the backbone's own states."""
    head = Projection(np.eye(backbone.hidden, dtype="f"), np.zeros(backbone.hidden, "f"))
    return replace(random_weights(backbone, strength=0), head=head)


def assert_matches_torch(folder, kernels):
    backbone, found = Backbone(str(folder)), []
    for encoder in NativeEncoder(backbone, kernels), TorchEncoder(backbone, "cpu"):
        skills = [encoder.prepare(random_weights(backbone, seed=seed)) for seed in range(3)]
        found.append(encoder.run(canvases(encoder, skills)))
    for ours, exact in zip(*found, strict=True):
        assert (ours - exact).std() < 0.02 * exact.std()


def assert_gradients_match_torch(folder, kernels):
    backbone, tokenizer, found = Backbone(str(folder)), Tokenizer(str(folder)), []
    layout = Layout(SLOTS)
    batch = [
        NoisedCanvas(
            layout, tokenizer("go to the sea"), {0: [1]}, {1: [(11, 14)], 3: [0], 4: [(1, 3)]}
        ),
        NoisedCanvas(layout, tokenizer("a b " * 30), {2: [(2, 2)]}, {0: [2], 1: [0], 3: []}),
    ]
    for each in kernels, None:
        network = TrainableEncoder(backbone, tokenizer, layout, "cpu", each)
        torch.manual_seed(0)
        trained = [network.adapter, *network.slot_parameters]
        for parameter in trained:
            parameter.data += 0.02 * torch.randn_like(parameter)
        network.loss(batch).backward()
        found.append([*network.adapter.grad.chunk(12), *(p.grad for p in trained[1:])])
    for ours, exact in zip(*found, strict=True):
        assert (ours - exact).norm() < 0.05 * exact.norm()


def test_numpy_matches_torch(tmp_path):
    save_tiny_encoder(tmp_path)
    backbone, found = Backbone(str(tmp_path)), []
    for encoder in NumpyEncoder(backbone), TorchEncoder(backbone, "cpu"):
        skills = [encoder.prepare(random_weights(backbone, seed=seed)) for seed in range(3)]
        found.append(encoder.run(canvases(encoder, skills)))
    for ours, exact in zip(*found, strict=True):
        assert ours.dtype == np.float32 and (ours - exact).std() < 0.002 * exact.std()


def test_plain_torch_is_transformers_modernbert(tmp_path):
    oracle, backbone = save_tiny_encoder(tmp_path), Backbone(str(tmp_path))
    encoder = TorchEncoder(backbone, "cpu")
    batch = canvases(encoder, [encoder.prepare(without_skill(backbone))])
    for (rows, _), found in zip(batch, encoder.run(batch), strict=True):
        expected = oracle(inputs_embeds=torch.from_numpy(rows)[None]).last_hidden_state[0]
        np.testing.assert_allclose(found, expected.detach(), atol=1e-4)


@pytest.mark.parametrize("heads", [6, 3, 1])
def test_the_kernels_match_plain_torch_with_several_skills(tmp_path, instruction_set, heads):
    save_tiny_encoder(tmp_path, num_attention_heads=heads)
    assert_matches_torch(tmp_path, Kernels(instruction_set, 2))


@pytest.mark.parametrize("heads", [6, 1])
def test_the_kernels_gradients_match_autograd(tmp_path, instruction_set, heads):
    save_tiny_encoder(tmp_path, num_attention_heads=heads)
    assert_gradients_match_torch(tmp_path, Kernels(instruction_set, 2))


def test_a_canvas_gets_the_same_bits_in_any_batch(tiny, instruction_set):
    backbone = Backbone(tiny)
    shared, single = (NativeEncoder(backbone, Kernels(instruction_set, n)) for n in (3, 1))
    batch = canvases(shared, [shared.prepare(random_weights(backbone, seed=s)) for s in range(4)])
    for canvas, together in zip(batch, shared.run(batch), strict=True):
        np.testing.assert_array_equal(single.run([canvas])[0], together)


def test_the_real_backbone_in_int8_is_near_transformers(instruction_set):
    backbone = Backbone(DEFAULT_BACKBONE)
    encoder = NativeEncoder(backbone, Kernels(instruction_set, 1))
    text = "Please book a table for four at the harbour, on Friday at seven, under the name Ng. "
    ids = Tokenizer(DEFAULT_BACKBONE)(text * 5).ids
    skill = encoder.prepare(without_skill(backbone))
    [found] = encoder.run([(encoder.embedding[ids].astype(np.float32), skill)])
    oracle = transformers.AutoModel.from_pretrained(backbone.tensors.files[0].parent).float()
    expected = oracle(torch.tensor([ids])).last_hidden_state[0].detach()
    assert torch.cosine_similarity(torch.from_numpy(found), expected).mean() > 0.995


@pytest.mark.parametrize("sequences", [[(0, 9, -1)], [(1, 7, -1)], [(0, 8, 0)], [(0, -8, -1)]])
def test_the_kernels_refuse_sequences_out_of_range(tiny, instruction_set, sequences):
    encoder = NativeEncoder(Backbone(tiny), Kernels(instruction_set, 1))
    with pytest.raises(ValueError, match="do not cover the rows"):
        encoder._encode(encoder._layers, encoder._gains, sequences, np.zeros((8, 96), "f"), [])


def test_another_kind_of_model_is_no_backbone(tmp_path):
    save_tiny(tmp_path)
    with pytest.raises(ModelLoadError, match="is a 'llama' model, and a skill's backbone must be"):
        Backbone(str(tmp_path))
