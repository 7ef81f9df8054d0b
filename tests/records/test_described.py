"""Slots that are only described, on a tiny model with random weights."""

import math
import threading

import pytest
import torch

from orchestra import ContextWindowError, Orchestra, Request
from orchestra_engine.local.options import Options
from orchestra_engine.local.records.backbone import Backbone
from orchestra_engine.local.records.described import GENERAL, DescribedLayout
from orchestra_engine.local.records.tokens import Tokenizer
from orchestra_engine.local.records.weights import read_weights
from orchestra_engine.slots import (
    KINDS,
    DescribedForm,
    DescribedSample,
    DescribedSlot,
    SlotForm,
    SlotSample,
)
from orchestra_engine.training.records.loss import NoisedCanvas
from orchestra_engine.training.records.network import TrainableEncoder
from orchestra_engine.training.records.trainer import SlotTrainer
from tests.records.tiny import SLOTS, random_form

pytestmark = pytest.mark.anyio

TEXT = "go to the sea"
DESCRIBED = [
    DescribedSlot(name="place", description="where", options=("",), points=True),
    DescribedSlot(name="pace", description="how", options=("", "fast", "slow")),
    DescribedSlot(name="", description="a line", options=("",), many=True),
    DescribedSlot(name="names", points=True, many=True),
]


async def readings(skill, slots=DESCRIBED, text=TEXT):
    request = Request(prompt=text, form=DescribedForm(skill, slots), max_tokens=len(slots))
    async with Orchestra(None) as orchestra, orchestra.context("fill") as ctx:
        return (await ctx.complete(request)).slots


@pytest.mark.parametrize("index", range(3))
async def test_training_scores_a_described_slot_as_serving_does(tiny, index):
    skill, backbone, tokenizer = random_form(tiny, KINDS), Backbone(tiny), Tokenizer(tiny)
    reading, tokens = (await readings(skill))[index], tokenizer(TEXT)
    network = TrainableEncoder(backbone, tokenizer, GENERAL, "cpu", None)
    network.start_from(read_weights(skill, backbone))
    held = [v if isinstance(v, int) else tokens.span(v) for v in reading.values[:1]]
    canvas = NoisedCanvas(DescribedLayout(DESCRIBED, tokenizer), tokens, {}, {index: held})
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("orchestra_engine.training.records.loss.TAGGING_WEIGHT", 0)
        assert math.exp(-network.loss([canvas])) == pytest.approx(
            reading.probabilities[0], abs=0.03
        )


async def test_a_general_skill_learns_to_go_by_the_description(tiny, tmp_path):
    def slot(description):
        return [DescribedSlot(name="", description=description, options=("",), points=True)]

    answers = {"a": (0, 2), "zzz": (10, 13)}
    samples = [DescribedSample(TEXT, {0: [place]}, slot(word)) for word, place in answers.items()]
    trainer = SlotTrainer(tiny, Options())
    skill = SlotForm(tiny, KINDS, trainer.train_general(samples * 400, tmp_path).read_bytes())
    for word, place in answers.items():
        assert (await readings(skill, slot(word)))[0].values[0] == place

    def epoch(_):
        return [SlotSample(TEXT, {1: [(0, 2)]})]

    cold, warm = (
        trainer.train(SLOTS, epoch, tmp_path, threading.Event(), s) for s in (None, skill)
    )
    assert cold.read_bytes() != warm.read_bytes()


async def test_descriptions_count_against_the_window(tiny):
    with pytest.raises(ContextWindowError, match="Split it"):
        await readings(random_form(tiny, KINDS), DESCRIBED * 10, "go " * 100)
