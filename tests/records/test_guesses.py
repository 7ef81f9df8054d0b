"""Tokens' places, and the probabilities of slots' values, on random scores."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from orchestra_engine.local.records.canvas import RecordCanvas
from orchestra_engine.local.records.guesses import guess
from orchestra_engine.local.records.layout import QUERIES, Layout
from orchestra_engine.local.records.tokens import Tokenizer
from orchestra_engine.slots import DEFAULT_BACKBONE, Slot
from orchestra_engine.training.records import loss as slot_loss
from orchestra_engine.training.records.loss import NoisedCanvas, SlotLoss
from tests.records.tiny import SLOTS

LAYOUT = Layout(SLOTS)


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer(DEFAULT_BACKBONE)


def words(tokens):
    edges = zip(np.flatnonzero(tokens.may_start), np.flatnonzero(tokens.may_end), strict=True)
    return [tokens.text[slice(*tokens.place(*edge))] for edge in edges]


def random_outputs(tokens, seed, slots=4):
    shape = (len(tokens) + slots, LAYOUT.logits.stop)
    return 0.6 * np.random.default_rng(seed).standard_normal(shape, np.float32)


@given(
    text=st.text(st.sampled_from([*"ab Z1.,)\n\r\t'é東🙂\u00a0", "\u0301", "\ud800"]), max_size=30)
)
def test_the_words_of_any_text_hold_all_its_letters_once(tokenizer, text):
    def letters(of):
        return [c for c in of if not c.isspace() and c != "\u0301"]

    assert letters("".join(words(tokenizer(text)))) == letters(text)


def test_a_value_can_end_between_marks_and_never_inside_a_word(tokenizer):
    found = words(tokenizer("Bouillabaisse (UK), RM1234567.80 東京"))
    assert found == ["Bouillabaisse", "(", "UK", ")", ",", "RM", "1234567", ".", "80", "東", "京"]


def test_markers_and_line_ends_in_a_text_change_nothing(tokenizer):
    assert tokenizer.mask not in tokenizer("say [MASK] now").ids
    assert tokenizer("one\r\ntwo").ids == tokenizer("one\ntwo").ids


@pytest.mark.parametrize("seed", range(10))
def test_a_guess_is_the_likeliest_of_all_spans(tokenizer, seed):
    tokens = tokenizer("fly Bouillabaisse to Oslo, 7 am")
    outputs = random_outputs(tokens, seed)
    outputs[:, QUERIES] = 0
    start, end, inside = outputs[: len(tokens), LAYOUT.role_columns(1)].T
    null = LAYOUT.logits.start + LAYOUT.options(1).start
    scores = {0: outputs[len(tokens) + 1, null] + outputs[: len(tokens), null].mean()}
    for i, j in itertools.combinations_with_replacement(range(len(tokens)), 2):
        if tokens.may_start[i] and tokens.may_end[j]:
            scores[i, j] = start[i] + end[j] + inside[i : j + 1].sum()
    total = sum(map(math.exp, scores.values()))
    found = guess(LAYOUT, tokens, range(4), [1], outputs)[1]
    assert found.values == sorted(scores, key=scores.get, reverse=True)[: len(found.values)]
    expected = [math.exp(scores[value]) / total for value in found.values]
    assert found.probabilities == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("slot", [0, 1, 2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_training_scores_a_value_as_serving_does(tokenizer, monkeypatch, seed, slot):
    monkeypatch.setattr(slot_loss, "TAGGING_WEIGHT", 0)
    tokens = tokenizer("fly me to Oslo, 7 am")
    outputs = random_outputs(tokens, seed)
    found = guess(LAYOUT, tokens, range(4), [slot], outputs)[slot]
    wanted = {slot: found.values if SLOTS[slot].many else found.values[:1]}
    loss = SlotLoss(LAYOUT, torch.device("cpu"))
    value = loss([NoisedCanvas(LAYOUT, tokens, {}, wanted)], torch.from_numpy(outputs)[None])
    assert math.exp(-value) == pytest.approx(found.probabilities[0], rel=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_lists_that_share_no_word_get_the_best_labelling(tokenizer, seed):
    layout = Layout([Slot(name=name, points=True, many=True, is_exclusive=True) for name in "ab"])
    tokens = tokenizer("one two three four")
    outputs = np.random.default_rng(seed).standard_normal((8, layout.logits.stop), np.float32)
    outputs[:, QUERIES] = 0

    def score(items):
        roles = [outputs[:, layout.role_columns(slot)] for slot in range(2)]
        return sum(roles[s][i, 0] + roles[s][i : j + 1, 2].sum() for s, i, j in items)

    def labellings(word):
        if word > 4:
            return [[]]
        items = [(slot, word, last) for slot in range(2) for last in range(word, 5)]
        return labellings(word + 1) + [[i, *rest] for i in items for rest in labellings(i[2] + 1)]

    found = guess(layout, tokens, range(2), [0, 1], outputs)
    items = [(slot, *span) for slot in range(2) for span in found[slot].values]
    assert sorted(items) == sorted(max(labellings(1), key=score))


def test_the_same_words_in_two_places_are_one_guess(tokenizer):
    tokens = tokenizer("Oslo or oslo")
    outputs = np.zeros((len(tokens) + 4, LAYOUT.logits.stop), np.float32)
    start, _, inside = LAYOUT.role_columns(1)
    outputs[:, start], outputs[tokens.span((5, 7))[0], inside] = 20, -90
    assert guess(LAYOUT, tokens, range(4), [1], outputs)[1].probabilities[0] > 0.999


def test_a_slot_follows_only_the_option_that_it_belongs_to(tokenizer):
    layout = Layout(
        [Slot(name="tool", options=("go", "stay"))]
        + [Slot(name=f"of {n}", options=("x",), parent=0, parent_options=(n,)) for n in range(2)]
    )
    canvas = RecordCanvas(layout, tokenizer("wait"))
    assert [(cell.slot, cell.state) for cell in canvas.cells()] == [("tool", "noise")]
    outputs = np.zeros((canvas.positions + 1, layout.logits.stop), np.float32)
    outputs[:, layout.logits.start + 1] = 9
    canvas.accept(outputs[:-1])
    shown = [(cell.slot, cell.text, cell.state) for cell in canvas.cells()]
    assert shown == [("tool", "stay", "settled"), ("of 1", "", "noise")]
    canvas.accept(outputs)
    assert canvas.is_finished and [r and r.values[0] for r in canvas.readings()] == [1, None, 0]
