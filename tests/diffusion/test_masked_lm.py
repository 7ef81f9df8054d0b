"""Iterative unmasking and infilling on real weights."""

import json

import anyio
import pytest
import torch
from transformers import (
    AutoModelForMaskedLM,
    AutoTokenizer,
    BertConfig,
    BertForMaskedLM,
    BertTokenizer,
)

from orchestra_engine.errors import ContextWindowError, UnsupportedError
from orchestra_engine.local.model import LocalModel
from orchestra_engine.protocols import collect
from orchestra_engine.request import Choices, JsonSchema, Request
from tests.diffusion.driving import Driver

pytestmark = pytest.mark.anyio

ROBERTA = "FacebookAI/roberta-base"


@pytest.fixture(scope="module")
async def model():
    model = LocalModel(ROBERTA, device="cpu")
    yield model
    await model.aclose()


async def complete(model, **fields):
    return await collect(model.stream(Request(**fields)))


async def test_a_gap_gets_as_many_tokens_as_it_needs(model):
    answers = {}

    async def fill(prompt, suffix):
        answer = await complete(model, prompt=prompt, suffix=suffix, max_tokens=5)
        answers[answer.text] = answer.finish_reason

    async with anyio.create_task_group() as tasks:  # of different lengths, in one batch
        tasks.start_soon(fill, "The capital of France is", ", on the Seine.")
        tasks.start_soon(fill, "The Golden Gate Bridge is in", ", California.")
    assert answers == {" Paris": "stop", " San Francisco": "stop"}


async def test_unmasking_matches_a_plain_sampler(model):
    engine, count = await model.engine(), 5
    tokenizer = AutoTokenizer.from_pretrained(ROBERTA)
    network = AutoModelForMaskedLM.from_pretrained(ROBERTA)
    prompt = tokenizer("The president of the United").input_ids[:-1]
    text = torch.tensor([*prompt, *[tokenizer.mask_token_id] * count, tokenizer.eos_token_id])
    while len(masks := (text == tokenizer.mask_token_id).nonzero()[:, 0]):
        with torch.no_grad():
            confidence, tokens = network(text[None]).logits[0, masks].softmax(dim=1).max(dim=1)
        accepted = (confidence >= 0.9) | (confidence == confidence.max())
        text[masks[accepted]] = tokens[accepted]
    expected = text[len(prompt) :].tolist()
    output = Driver(engine).alone(prompt, count).output
    assert output == expected[: expected.index(tokenizer.eos_token_id)]
    assert tokenizer.decode(output).startswith(" States")


async def test_a_format_constrains_the_gap(model):
    fields = {"prompt": "Two and two make", "suffix": ".", "max_tokens": 1}
    assert (await complete(model, format=Choices([" blue", " four"]), **fields)).text == " four"
    schema = {"properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "type": "object"}
    form = JsonSchema(schema | {"additionalProperties": False})
    answer = await complete(model, prompt="Status:", format=form, max_tokens=10)
    assert isinstance(json.loads(answer.text)["ok"], bool)


async def test_the_text_of_a_mask_stays_text(model):
    chat, text = (await model.engine()).chat, "Fill the <mask> before </s>."
    assert chat.tokenizer.decode(chat.encode_prompt(text)) == text


async def test_what_it_cannot_do_is_said(model):
    with pytest.raises(UnsupportedError, match="roberta-base has no chat template"):
        await complete(model, messages=[{"role": "user", "content": "Hello"}])
    with pytest.raises(ContextWindowError, match="511 tokens"):
        await complete(model, prompt="word " * 600)


async def test_a_wordpiece_model_fills_a_gap_of_a_given_width(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
    BertTokenizer(vocab={word: token for token, word in enumerate(words)}).save_pretrained(tmp_path)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertForMaskedLM(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(tmp_path)
    bert = LocalModel(str(tmp_path), fit_gap=False)
    answer = await complete(bert, prompt="a b", suffix="c", max_tokens=6, temperature=1.0)
    assert len(answer.text.split()) == 6
    with pytest.raises(UnsupportedError, match="cannot follow a grammar"):
        await complete(bert, prompt="a", format=Choices(["b", "c"]))
    await bert.aclose()
