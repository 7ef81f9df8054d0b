"""What only a GPU can show: bfloat16, graphs, and the engine from end to end."""

import asyncio
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.local import hardware
from orchestra_engine.local.model import LocalModel
from orchestra_engine.local.passes import PAGE, Segment
from orchestra_engine.local.picking import pick
from orchestra_engine.local.pytorch.eager import EagerBackend
from orchestra_engine.request import JsonSchema, Question, ReadRequest, Request
from tests.diffusion.tiny import write_checkpoint

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.anyio]

TOKENS = np.random.default_rng(0).integers(301, size=2500).tolist()
LABELS = range(0, 301, 3)


def span(start, end, first_page=0, **fields):
    pages = range(first_page, first_page + -(-end // PAGE))
    asked = {"reads": range(end - start), "labels": LABELS, **fields}
    return Segment(tokens=TOKENS[start:end], start=start, pages=pages, **asked)


async def complete(model, request):
    return [chunk async for chunk in model.stream(request)][-1].completion


@pytest.mark.parametrize("kind", ["biased", "wide", "wide normed"])
@pytest.mark.parametrize("visible", [None, [2500] * 2500], ids=["causal", "full"])
def test_bfloat16_is_as_close_to_float32_as_torchs_own(backend, checkpoint, kind, visible):
    asked = [span(0, 2500, visible=visible, reads=range(0, 2500, 7))]
    exact, plain = (
        EagerBackend(checkpoint(kind), 160, "cuda", precision).run(asked)[0].logits
        for precision in ("float32", "bfloat16")
    )
    found = backend(kind, "bfloat16").run(asked)[0].logits
    assert np.linalg.norm(found - exact) <= np.linalg.norm(plain - exact)


@pytest.mark.parametrize("kind", ["wide", "wide normed"])
@pytest.mark.parametrize("width", [1, 7, 16, 30, 50, 100, 200, 400, 1000])
def test_logits_are_the_same_bits_however_the_rows_are_batched(backend, kind, width):
    built = backend(kind, "bfloat16")
    whole = built.run([span(0, 1100)])[0].logits
    parts = [
        built.run([span(start, min(start + width, 1100), first_page=100)])[0].logits
        for start in range(0, 1100, width)
    ]
    assert np.array_equal(np.concatenate(parts), whole)
    crowd = [span(1099 - index, 1100 - index) for index in range(width)]
    assert np.array_equal([picks.logits[0] for picks in built.run(crowd)], whole[::-1][:width])


@pytest.mark.parametrize("top_p", [1, 0.9, 0.2])
def test_sampling_over_a_real_vocabulary_equals_the_hosts(backend, top_p):
    draws = np.random.default_rng(0).random(200).tolist()
    asked = span(0, 200, labels=range(49152), temperature=0.5, top_p=top_p, draws=draws)
    [found] = backend("wide", "bfloat16").run([asked])
    same = np.equal(found.tokens, pick(asked, found.logits).tokens)
    assert same.mean() >= 0.99  # a draw can fall within rounding of a boundary


def test_a_full_batch_is_one_graph_and_one_wait_and_takes_no_memory(backend):
    built = backend("wide normed", "bfloat16")
    batch = [span(0, 64, 4 * i, temperature=1, draws=[0.5] * 64) for i in range(32)]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with torch.profiler.profile() as profile:
        built.run(batch)
    calls = [event.name for event in profile.events()]
    assert calls.count("cudaGraphLaunch") == calls.count("cudaStreamSynchronize") == 1
    assert not [call for call in calls if "LaunchKernel" in call]
    assert torch.cuda.max_memory_allocated() <= before


async def test_float32_greedy_text_equals_transformers(checkpoint):
    from transformers import AutoModelForCausalLM

    name = checkpoint("wide").model
    model = LocalModel(name, precision="float32", cache_tokens=4096)
    engine, prompt = await model.engine(), "one two three, one two three, one two"
    assert "CUDA graphs" in engine.backend.description
    tokens = torch.tensor([engine.chat.encode_prompt(prompt)]).cuda()
    peer = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).cuda()
    expected = peer.generate(tokens, max_new_tokens=64, do_sample=False)[0, tokens.shape[1] :]
    completion = await complete(model, Request(prompt=prompt, max_tokens=64))
    await model.aclose()
    assert completion.text == engine.chat.tokenizer.decode(expected.tolist())


async def test_text_depends_on_neither_neighbours_nor_drafts(checkpoint):
    schema = {"type": "array", "items": {"enum": ["red", "green"]}, "minItems": 9, "maxItems": 12}
    styles = [{}, {"temperature": 0.8, "top_p": 0.9}, {"format": JsonSchema(schema)}]
    requests = [
        Request(prompt=f"{i} red green " * (1 + 3 * i), max_tokens=120, seed=i, **styles[i % 3])
        for i in range(40)
    ]
    plain = LocalModel(checkpoint("wide").model, cache_tokens=4096, max_draft=0)
    drafting = LocalModel(checkpoint("wide").model, cache_tokens=32768)
    await asyncio.gather(plain.load(), drafting.load())  # two threads record at once
    alone = [await complete(plain, request) for request in requests]
    together = await asyncio.gather(*(complete(drafting, request) for request in requests))
    reading = await drafting.read(ReadRequest(text="red", questions=[Question("Is it red?")]))
    descriptions = [(await model.engine()).backend.description for model in (plain, drafting)]
    await asyncio.gather(plain.aclose(), drafting.aclose())
    assert all("bfloat16, CUDA graphs" in description for description in descriptions)
    assert [c.text for c in together] == [c.text for c in alone]
    assert sum(c.usage.passes for c in together) < sum(c.usage.passes for c in alone)
    assert set(json.loads(together[2].text)) <= {"red", "green"}
    assert sum(reading.answers[0].values()) == pytest.approx(1)


@pytest.mark.parametrize("family", ["sdar", "dream", "llada"])
async def test_diffusion_checkpoints_write_what_they_do_on_the_cpu(tmp_path, family):
    name, texts = write_checkpoint(tmp_path, family), {}
    requests = [Request(prompt="one two " * size, max_tokens=40) for size in (1, 9, 30)]
    for device, backend in {"cuda": "CUDA graphs", "cpu": "plain torch"}.items():
        model = LocalModel(name, device=device, precision="float32", cache_tokens=2048)
        assert backend in (await model.engine()).backend.description
        completions = await asyncio.gather(*(complete(model, request) for request in requests))
        texts[device] = [completion.text for completion in completions]
        await model.aclose()
    assert texts["cuda"] == texts["cpu"]


async def test_a_model_that_the_kernels_do_not_suit_runs_on_plain_torch(checkpoint, caplog):
    hardware.warn_once.cache_clear()
    request, texts = Request(prompt="one two", max_tokens=20), []
    for device in ("cuda", "cpu"):
        model = LocalModel(checkpoint("odd heads").model, device=device, precision="float32")
        texts.append((await complete(model, request)).text)
        await model.aclose()
    assert "heads are 24 wide" in caplog.text
    assert texts[0] == texts[1]


def test_a_cache_that_does_not_fit_is_one_clear_error(checkpoint):
    placement = hardware.Placement("cuda", "bfloat16", threads=1)
    with pytest.raises(ModelLoadError, match="ran out of memory"):
        hardware.make_backend(checkpoint("wide"), replace(placement, page_count=10**8))
