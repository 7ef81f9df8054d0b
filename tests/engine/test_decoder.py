"""Our decoders against transformers."""

import json

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.hub import DEFAULT_MODEL
from orchestra_engine.local.checkpoint import read_json
from orchestra_engine.local.passes import PAGE, Segment
from tests.engine.driving import ask, logits_of, opened, run_together
from tests.engine.tiny import GRANITE_4, MULTIPLIERS, VOCABULARY, save_tiny

PROSE = (
    "The harbour froze early that year, and the ferries stayed tied to the quay until March. "
    "Supplies came over the ice by sledge, twice a week when the wind allowed it. A committee "
    "was formed to share out the flour, the lamp oil and the letters, and it met every evening "
    "in the schoolroom, which had the only stove that drew well. Its minutes survive. They record "
    "that on the ninth of February the island had 412 inhabitants, 37 cows and one telephone. "
    "Most disputes were about firewood. The doctor, who had arrived in autumn and meant to leave "
    "by Christmas, kept a diary of the temperature, and later wrote that he had never slept better."
)
PROMPTS = [
    "Name three colours.",
    "Repeat this exactly: the test in tests/test_ledger.py fails with KeyError: 'total'.",
    f"Summarize in one sentence: {PROSE}",
    "Write a Python function that adds two numbers.",
]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


@pytest.fixture(scope="module")
def oracle(small_model):
    return AutoModelForCausalLM.from_pretrained(small_model, dtype=torch.float32)


@torch.inference_mode()
def exact_logits(model, tokens):
    return model(torch.tensor([tokens])).logits[0].numpy()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "rope_parameters": LLAMA3}),
        ("mistral", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
        ("qwen2", {"rope_parameters": YARN}),
        ("qwen3", {"head_dim": 32}),
        ("smollm3", {"no_rope_layers": [1, 0, 1], "pad_token_id": 0}),
        ("granite", MULTIPLIERS),
        ("granitemoehybrid", GRANITE_4),
        ("granitemoehybrid", GRANITE_4 | {"position_embedding_type": None}),
    ],
)
def test_each_architecture_gives_transformers_logits(tmp_path, kind, settings):
    model = save_tiny(tmp_path, kind, **settings)
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=70).tolist()
    exact = exact_logits(model, tokens)
    with opened(tmp_path, precision="float32") as engine:
        np.testing.assert_allclose(logits_of(engine, tokens, VOCABULARY), exact, atol=2e-4)
    with opened(tmp_path) as engine:
        error = logits_of(engine, tokens, VOCABULARY) - exact
    assert error.std() < 0.05 * exact.std()


def test_the_end_of_a_32k_window_gives_transformers_logits(tmp_path):
    length, reads = 32_768, 32
    shape = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    settings = GRANITE_4 | shape | {"layer_types": ["attention"], "head_dim": 48}
    settings |= {"max_position_embeddings": length, "attention_multiplier": 0.5}
    model = save_tiny(tmp_path, "granitemoehybrid", **settings)
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=length).tolist()
    exact = exact_logits(model, tokens)[-reads:]
    forgetful = exact_logits(model, tokens[length // 2 :])[-reads:]
    segment = Segment(tokens=tokens, start=0, pages=range(length // PAGE))
    segment.reads, segment.labels = range(length - reads, length), range(VOCABULARY)
    with opened(tmp_path, max_draft=0) as engine:
        error = engine.backend.run([segment])[0].logits - exact
    assert error.std() < (forgetful - exact).std() / 4


@pytest.mark.parametrize(
    ("change", "words"),
    [({"layer_types": ["attention", "mamba"]}, "Mamba"), ({"num_local_experts": 8}, "8 experts")],
)
def test_a_hybrid_granite_is_refused(tmp_path, change, words):
    config = read_json(DEFAULT_MODEL, "config.json") | change
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelLoadError, match=words), opened(tmp_path):
        pass


def test_the_chat_template_gives_transformers_tokens(engine, small_model):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Wie spät ist es? 今何時ですか"},
        {"role": "assistant", "content": " Noon.\n"},
        {"role": "user", "content": "Thanks"},
    ]
    theirs = AutoTokenizer.from_pretrained(small_model).apply_chat_template
    for turns in (messages, messages[1:]):
        expected = theirs(turns, add_generation_prompt=True)["input_ids"]
        assert engine.chat.encode_messages(turns) == expected


def test_the_tuned_path_stays_close_to_float32(engine, oracle):
    tokens = engine.chat.encode(PROSE + "\n\n".join(PROMPTS))
    exact = torch.tensor(exact_logits(oracle, tokens)).log_softmax(1)
    ours = torch.tensor(logits_of(engine, tokens, exact.shape[1])).log_softmax(1)
    assert (ours.argmax(1) == exact.argmax(1)).float().mean() >= 0.96
    assert (exact.exp() * (exact - ours)).sum(1).mean() <= 0.005


@pytest.fixture(scope="module")
def greedy_answers(engine, oracle):
    answers = []
    for text in PROMPTS:
        prompt = torch.tensor([engine.chat.encode_messages(ask(text).messages)])
        output = oracle.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=24)
        written = output[0, prompt.shape[1] :].tolist()
        answers.append([token for token in written if token not in engine.chat.stop_tokens])
    return answers


@pytest.mark.parametrize(
    ("options", "description"),
    [
        ({}, "trained denoiser"),
        ({"denoiser": "none"}, "seeded canvases"),
        ({"max_draft": 0}, "one token a pass"),
    ],
)
def test_greedy_float32_output_is_transformers(small_model, greedy_answers, options, description):
    requests = [ask(text, max_tokens=24) for text in PROMPTS]
    with opened(small_model, precision="float32", **options) as engine:
        assert engine.family.description == description
        [(alone, completion)] = run_together(engine, requests[1:2])
        together = [tokens for tokens, _ in run_together(engine, requests)]
    assert alone == greedy_answers[1]
    assert together == greedy_answers
    assert (completion.usage.passes < len(alone)) == ("max_draft" not in options)


def test_real_weights_give_transformers_logits_in_float32(small_model, oracle):
    with opened(small_model, precision="float32", max_draft=0) as engine:
        tokens = engine.chat.encode(PROSE)
        exact = exact_logits(oracle, tokens)
        np.testing.assert_allclose(logits_of(engine, tokens, exact.shape[1]), exact, atol=2e-3)


def test_tuned_text_is_the_same_at_any_width_and_in_any_batch(engine, small_model):
    requests = [ask(text, max_tokens=32) for text in PROMPTS]
    requests += [ask(text, max_tokens=32, temperature=0.8, seed=7) for text in PROMPTS]
    with opened(small_model, max_draft=0, max_batch=1) as plain:
        expected = [tokens for tokens, _ in run_together(plain, requests)]
    assert [tokens for tokens, _ in run_together(engine, requests)] == expected
