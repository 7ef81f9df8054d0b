"""DiffusionGemma against transformers' own `generate`, with both given the same random numbers."""

import json
import shutil

import numpy as np
import pytest
import torch
from transformers import DiffusionGemmaForBlockDiffusion
from transformers.models.diffusion_gemma.generation_diffusion_gemma import EntropyBoundSampler

from orchestra_engine.local.loading import load_engine
from orchestra_engine.local.options import Options
from tests.diffusion.driving import Driver
from tests.diffusion.tiny import END, prompt_of
from tests.diffusion.tiny_gemma import STEPS, WIDTH


def generate(folder, schedule, prompt, count):
    """The tokens, and how many steps they took."""
    network, steps = DiffusionGemmaForBlockDiffusion.from_pretrained(folder), 0

    def noise(*_, **__):
        return torch.tensor([schedule.randomness(0, steps)[0]])

    def draw(chances, num_samples):
        nonlocal steps
        draws, totals = torch.tensor(schedule.randomness(0, steps)[1]), chances.cumsum(dim=1)
        steps += 1
        return (totals < draws[:, None] * totals[:, -1:]).sum(dim=1, keepdim=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EntropyBoundSampler, "initialize_canvas", noise)
        patch.setattr(torch, "multinomial", draw)
        output = network.generate(torch.tensor([prompt]), max_new_tokens=count)
    tokens = output.sequences[0, len(prompt) :][:count].tolist()
    return tokens[: tokens.index(END)] if END in tokens else tokens, steps


@pytest.mark.parametrize("length", [7, 70])  # inside the sliding window, and in chunks past it
def test_tokens_are_transformers(load, checkpoint, length):
    engine = load("gemma")
    job = Driver(engine).alone(prompt_of(length), 40)
    expected, steps = generate(checkpoint("gemma"), engine.family.schedule, prompt_of(length), 40)
    assert (job.output, job.passes) == (expected, steps)
    assert len(expected) > WIDTH and len(set(expected)) > 4


def test_the_checkpoints_settings_end_a_canvas_early(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("gemma"), tmp_path / "gemma")
    file = folder / "generation_config.json"
    sampler = {"_cls_name": "EntropyBoundSamplerConfig", "entropy_bound": 1.5}
    settings = {"sampler_config": sampler, "stability_threshold": 0, "confidence_threshold": 0.3}
    file.write_text(
        json.dumps(json.loads(file.read_text()) | settings | {"t_min": 0.05, "t_max": 1.5})
    )
    engine = load_engine(str(folder), Options(device="cpu", cache_tokens=256))
    engine.runner.close()
    job = Driver(engine).alone(prompt_of(20), 3 * WIDTH)
    expected = generate(folder, engine.family.schedule, prompt_of(20), 3 * WIDTH)
    assert (job.output, job.passes) == expected
    assert 3 < job.passes < 3 * STEPS


def test_a_reads_logits_are_transformers(load, checkpoint):
    engine, prompt = load("gemma"), prompt_of(40)
    canvas = engine.family.ask(prompt, range(12))
    segment = canvas.segment()
    segment.pages = [5, 2, 9]
    canvas.accept(*engine.backend.run([segment]))
    network = DiffusionGemmaForBlockDiffusion.from_pretrained(checkpoint("gemma"))
    with torch.inference_mode():
        output = network(torch.tensor([prompt]), decoder_input_ids=torch.tensor([segment.canvas]))
    np.testing.assert_allclose(canvas.label_logits, output.logits[0, 0, :12], atol=1e-3)


def test_the_empty_thought_is_part_of_the_prompt(load):
    chat = load("gemma").chat
    prompt = chat.encode_messages([{"role": "user", "content": "Hello"}])
    text = chat.tokenizer.decode(prompt, skip_special_tokens=False)
    assert text.endswith("assistant\n<|channel>thought\n<channel|>")
