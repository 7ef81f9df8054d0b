"""Every attention pattern runs through the one scheduler, and its cache changes no token."""

import numpy as np
import pytest
import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

from tests.diffusion.driving import Driver
from tests.diffusion.tiny import END, MASK, prompt_of

THRESHOLD, BLOCK = 0.8, 8
SHAPES = [(5, 20), (64, 9), (131, 24), (16, 1), (77, 17)]  # prompt and answer
CACHING = ["a2d-bd3lm", "sdar", "fast-dllm", "nemotron", "gemma"]


@torch.inference_mode()
def plain_sampler(network, prompt, count, *, blocks):
    """The whole text goes through transformers at every step, with no cache."""
    origin = 0 if blocks else len(prompt)
    end = len(prompt) + count
    text = torch.tensor(prompt + [MASK] * (count + (-end % BLOCK if blocks else 0)))
    block_of = (torch.arange(len(text)) - origin) // BLOCK
    sees = (block_of[None] <= block_of[:, None]) | (not blocks)
    while len(masks := (text == MASK).nonzero()[:, 0]):
        masks = masks[block_of[masks] == block_of[masks[0]]]
        logits = network(text[None], attention_mask=sees[None, None]).logits[0, masks]
        logits[:, MASK] = -torch.inf
        confidence, tokens = logits.softmax(dim=1).max(dim=1)
        accepted = (confidence >= THRESHOLD) | (confidence == confidence.max())
        text[masks[accepted]] = tokens[accepted]
    answer = text[len(prompt) : end].tolist()
    return answer[: answer.index(END)] if END in answer else answer


@pytest.mark.parametrize(("family", "blocks"), [("sdar", True), ("a2d-mdlm", False)])
def test_a_changing_batch_matches_a_plain_uncached_sampler(load, checkpoint, family, blocks):
    driver = Driver(load(family, threshold=THRESHOLD, block_size=BLOCK), max_batch=3)
    jobs = []
    for length, count in SHAPES:
        jobs.append(driver.add(prompt_of(length), count, stop_tokens=frozenset([END])))
        driver.scheduler.step()
    driver.finish()

    config = Qwen3Config.from_json_file(f"{checkpoint(family)}/config.json")
    network = Qwen3ForCausalLM.from_pretrained(checkpoint(family), config=config)
    for job, (length, count) in zip(jobs, SHAPES, strict=True):
        assert job.output == plain_sampler(network, prompt_of(length), count, blocks=blocks)
    assert max(map(len, driver.passes)) == 3
    assert sum(len(job.output) for job in jobs) > sum(job.passes for job in jobs)


@pytest.mark.parametrize("family", [*CACHING, "dream", "llada"])
def test_seeded_sampling_is_the_same_alone_and_in_a_batch(load, family):
    engine, fields = load(family), {"temperature": 0.9, "seed": 7, "effort": "instant"}
    alone = [Driver(engine).alone(prompt_of(p), n, **fields).output for p, n in SHAPES]
    driver, jobs = Driver(engine), []
    for length, count in SHAPES:
        jobs.append(driver.add(prompt_of(length), count, **fields))
        driver.scheduler.step()
    other = driver.add(prompt_of(5), 20, **fields | {"seed": 8})
    driver.finish()
    assert [job.output for job in jobs] == alone
    assert other.output != alone[0]


@pytest.mark.parametrize("family", CACHING)
@pytest.mark.parametrize("shared", [48, 70])
def test_a_cached_prefix_changes_nothing(load, family, shared):
    engine, first = load(family), prompt_of(96)
    second = first[:shared] + prompt_of(96 - shared)
    expected = Driver(engine).alone(second, 12, effort="instant").output
    driver = Driver(engine)
    driver.alone(first, 12, effort="instant")
    job = driver.alone(second, 12, effort="instant")
    assert job.output == expected
    assert 32 <= job.reused <= shared


@pytest.mark.parametrize("family", [*CACHING, "llada"])
def test_a_request_that_loses_its_pages_resumes(load, family):
    engine = load(family, block_size=BLOCK)
    expected = Driver(engine).alone(prompt_of(45), 30)
    driver = Driver(engine, max_batch=1)
    job = driver.add(prompt_of(45), 30)
    while job.passes < expected.passes // 2:
        driver.scheduler.step()
    driver.add(prompt_of(90), 4, priority=1)
    driver.scheduler.step()
    assert driver.scheduler.waiting == [job]
    driver.scheduler.pool.forget()
    driver.finish()
    assert job.output == expected.output


@pytest.mark.parametrize("family", CACHING)
def test_the_prompt_is_read_once(load, family):
    driver = Driver(load(family))
    driver.alone(prompt_of(200), 40, effort="low")
    starts = [segment.start for [(segment, _)] in driver.passes if segment.reads]
    assert min(starts[1:]) >= 192


def test_self_verifying_gives_the_text_of_one_token_a_pass(load):
    drafting = Driver(load("nemotron", variant="self-verifying"))
    plain = Driver(load("nemotron", variant="self-verifying", block_size=1))
    for fields in ({}, {"temperature": 1.0, "seed": 3}):
        expected = plain.alone(prompt_of(30), 24, **fields)
        assert drafting.alone(prompt_of(30), 24, **fields).output == expected.output


def test_self_verifying_keeps_the_right_part_of_a_draft(load):
    engine, prompt = load("nemotron", variant="self-verifying"), prompt_of(30)
    expected = Driver(engine).alone(prompt, 30, stop_tokens=frozenset()).output

    class GoodDrafts(Driver):
        """Random weights draft badly, so each draft's first five tokens are put right."""

        def run(self, segments):
            [segment], [picks] = segments, super().run(segments)
            if MASK in segment.tokens:
                known = expected[segment.start + segment.reads[0] - len(prompt) :][:5]
                picks.tokens[: len(known)] = known
                picks.confidence = np.ones_like(picks.confidence)
            return [picks]

    engine = load("nemotron", variant="self-verifying")
    job = GoodDrafts(engine).alone(prompt, 30, stop_tokens=frozenset())
    assert job.output == expected
    assert job.passes <= 1 + 2 * 5
