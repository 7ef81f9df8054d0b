"""The default model, on its real weights."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from orchestra import JsonSchema, Request
from orchestra_engine.hub import DEFAULT_MODEL
from orchestra_engine.local.conventions import encode_conversation
from orchestra_engine.local.passes import PAGE, Segment
from tests.engine.driving import ask, checkpoint_of, complete, logits_of, opened
from tests.engine.test_decoder import PROMPTS, exact_logits
from tests.engine.test_structure import TOOLS

PERSON = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}}


@pytest.fixture(scope="module")
def granite():
    with opened(DEFAULT_MODEL) as engine:
        yield engine


@pytest.fixture(scope="module")
def exact(granite):
    tokens = granite.chat.encode("\n\n".join(PROMPTS))
    model = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
    return tokens, torch.tensor(exact_logits(model, tokens)).log_softmax(1)


@pytest.mark.parametrize(
    ("device", "precision"), [("cpu", "int8"), ("cpu", "float32"), ("cuda", "bfloat16")]
)
def test_it_agrees_with_transformers(exact, device, precision):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch sees no CUDA device")
    tokens, theirs = exact
    options = {"device": device, "precision": precision, "max_draft": 0, "cache_tokens": 1024}
    with opened(DEFAULT_MODEL, **options) as engine:
        ours = torch.tensor(logits_of(engine, tokens, theirs.shape[1])).log_softmax(1)
    # Near ties decide the top-1 rate of so few tokens, so the fidelity benchmark measures that.
    behind = theirs.max(1).values - theirs.gather(1, ours.argmax(1, keepdim=True))[:, 0]
    assert (behind <= 0.2).float().mean() >= 0.98
    assert (theirs.exp() * (theirs - ours)).sum(1).mean() <= 0.005


def test_screening_keeps_the_picks_and_their_probabilities(granite):
    tokens = granite.chat.encode("\n\n".join(PROMPTS))
    whole = torch.tensor(logits_of(granite, tokens, 100_352)).softmax(1).max(1)
    pages, reads = range(len(tokens) // PAGE + 1), range(len(tokens))
    segment = Segment(tokens=tokens, start=0, pages=pages, reads=reads)
    [plain], [weighed] = (
        granite.backend.run([replace(segment, wants_confidence=wanted)]) for wanted in (False, True)
    )
    assert plain.tokens == weighed.tokens == whole.indices.tolist()
    np.testing.assert_allclose(weighed.confidence, whole.values, atol=0.005)


def test_its_embeddings_are_held_once():
    checkpoint = checkpoint_of(DEFAULT_MODEL)
    assert checkpoint.embedding() is checkpoint.head()


def test_it_is_small_with_a_long_window_and_a_denoiser(granite):
    assert (granite.small, granite.window) == (True, 32_768)
    assert granite.family.description == "trained denoiser"


def test_tools_go_through_its_template(granite):
    request = ask("What is the weather in Paris?", tools=TOOLS)
    template = AutoTokenizer.from_pretrained(DEFAULT_MODEL).apply_chat_template
    theirs = template(request.messages, tools=TOOLS, add_generation_prompt=True)["input_ids"]
    assert encode_conversation(granite.chat, request, granite.window) == theirs
    [call] = complete(granite, request).tool_calls
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Paris"})


def test_a_schema_is_shown_once_between_its_tags(granite):
    def tags(text, schema):
        prompt = encode_conversation(granite.chat, ask(text, format=schema), granite.window)
        return prompt.count(granite.chat.tokenizer.token_to_id("</schema>"))

    assert tags("Hello </schema>", JsonSchema(PERSON | {"description": "</schema>"})) == 1
    assert tags("Hello", JsonSchema(PERSON, shown=False)) == 0
    assert tags(json.dumps(PERSON), JsonSchema(PERSON)) == 0
    done = complete(granite, ask("Ada is 36 and bakes.", format=JsonSchema(PERSON)))
    assert json.loads(done.text) == {"name": "Ada", "age": 36}


def test_it_fills_in_the_middle(granite):
    request = Request(
        prompt="def area(radius):\n    return math.", suffix=" * radius**2\n", max_tokens=8
    )
    assert complete(granite, request).text.startswith("pi")
