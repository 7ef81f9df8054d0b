"""Drafting leaves the backbone's distribution as it is."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from orchestra import Request
from orchestra_engine.local.passes import Segment
from orchestra_engine.local.picking import pick
from tests.engine.driving import complete, opened, run_together
from tests.engine.tiny import save_tiny

SAMPLES, LENGTH, TEMPERATURE = 1000, 3, 0.9


@torch.inference_mode()
def likely_answers(model, prompt):
    """The exact chance of each answer that should turn up at least ten times."""
    answers = {(): 1.0}
    for _ in range(LENGTH):
        logits = model(torch.tensor([[*prompt, *answer] for answer in answers])).logits[:, -1]
        rows = (logits / TEMPERATURE).softmax(1).tolist()
        answers = {
            (*answer, token): chance * share
            for (answer, chance), row in zip(answers.items(), rows, strict=True)
            for token, share in enumerate(row)
            if token and chance * share * SAMPLES >= 10
        }
    return answers


def test_sampled_answers_follow_the_backbones_distribution(tmp_path):
    model = save_tiny(tmp_path, initializer_range=0.45)
    with opened(tmp_path, precision="float32", max_batch=256) as engine:
        # Every byte is in the prompt, so that a seed is copied after whatever is sampled.
        text = "".join(map(chr, [*range(1, 256), *range(256, 2048, 64)]))
        settings = {"prompt": text, "max_tokens": LENGTH, "temperature": TEMPERATURE}
        results = run_together(engine, [Request(seed=seed, **settings) for seed in range(SAMPLES)])
        chances = likely_answers(model, engine.chat.encode_prompt(text))
    counts = Counter(tuple(tokens) for tokens, _ in results)
    seen = [counts[answer] for answer in chances]
    expected = [chance * SAMPLES for chance in chances.values()]
    assert len(seen) >= 10
    fit = chisquare([*seen, SAMPLES - sum(seen)], [*expected, SAMPLES - sum(expected)])
    assert fit.pvalue > 0.01


@pytest.mark.parametrize(
    ("top_p", "expected"), [(1, [0.1, 0.5, 0.15, 0.25]), (0.7, [0, 2 / 3, 0, 1 / 3])]
)
def test_top_p_keeps_the_likeliest_tokens_in_proportion(top_p, expected):
    draws = (np.arange(600) + 0.5) / 600
    segment = Segment(
        tokens=[], start=0, reads=range(600), temperature=1, top_p=top_p, draws=draws.tolist()
    )
    logits = np.log(np.tile(np.array([0.1, 0.5, 0.15, 0.25], np.float32), (600, 1)))
    shares = np.bincount(pick(segment, logits).tokens, minlength=4) / 600
    np.testing.assert_allclose(shares, expected, atol=0.002)


def test_a_seed_repeats_its_text_and_no_seed_does_not(tiny):
    with opened(tiny) as engine:
        texts = [
            complete(engine, Request(prompt="Once", max_tokens=30, temperature=1, seed=seed)).text
            for seed in (3, 3, 4, None, None)
        ]
    assert texts[0] == texts[1]
    assert len(set(texts)) == 4


@pytest.mark.parametrize("temperature", [1e-30, 1e-300, 5e-324, 1e30, 1e300])
def test_extreme_temperatures_still_pick_a_token(temperature):
    segment = Segment(tokens=[], start=0, reads=[0], temperature=temperature, draws=[0.99])
    logits = np.array([[1, 3, -np.inf]], np.float32)
    assert pick(segment, logits).tokens == [1]


def test_top_k_of_one_is_greedy(tiny):
    with opened(tiny) as engine:
        sampled = Request(prompt="ab" * 9, max_tokens=20, temperature=2, top_k=1)
        found = run_together(engine, [sampled, Request(prompt="ab" * 9, max_tokens=20)])
    assert found[0][0] == found[1][0]


def test_penalties_and_logprobs_are_those_of_transformers_logits(tmp_path):
    model = save_tiny(tmp_path, initializer_range=0.03, tie_word_embeddings=True)
    penalties = {"presence_penalty": 0.3, "frequency_penalty": 0.2}
    request = Request(prompt="abab", max_tokens=12, logprobs=True, **penalties)
    with opened(tmp_path, precision="float32") as engine:
        [(tokens, done), (plain, _)] = run_together(
            engine, [request, Request(prompt="abab", max_tokens=12)]
        )
        prompt = engine.chat.encode("abab")
    assert tokens != plain
    assert "".join(token.text for token in done.logprobs) == done.text
    with torch.inference_mode():
        rows = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].clone()
        for index, row in enumerate(rows):
            for token, count in Counter(tokens[:index]).items():
                row[token] -= 0.3 + 0.2 * count
    best = rows.log_softmax(1).max(1)
    assert tokens == best.indices.tolist()
    np.testing.assert_allclose([token.logprob for token in done.logprobs], best.values, atol=1e-3)
