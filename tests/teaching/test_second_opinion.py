"""The tagger, which judges a skill's answer besides the network."""

import itertools
import math
import random

import pytest

from orchestra_agents.skills.plan import Filled, Members, Single
from orchestra_agents.skills.readers import IndexedText, Reader
from orchestra_agents.skills.reranking import rerank
from orchestra_agents.skills.tagger import Tagger
from orchestra_engine.slots import SlotReading

FIELDS = ["start", "end"]
TOWNS = ["Lyon", "New Haven", "Oslo", "San Remo", "Bath", "Le Mans", "Graz"]
WORDINGS = ["a train from {start} to {end}", "get me to {end}, leaving {start}"]
TRIPS = [
    (wording.format(start=start, end=end), {"start": start, "end": end})
    for start, end in itertools.permutations(TOWNS, 2)
    for wording in WORDINGS
]
TEXT = "a train from Den Haag to Zürich"
RIGHT = {"start": "Den Haag", "end": "Zürich"}


@pytest.fixture(scope="module")
def tagger():
    return Tagger.read(FIELDS, Tagger.fit(FIELDS, TRIPS).write())


@pytest.mark.parametrize(
    "wrong",
    [
        {"start": "Zürich", "end": "Den Haag"},
        {"start": "Den", "end": "Zürich"},
        {"start": "Den Haag", "end": "to Zürich"},
        {"start": "Den Haag", "end": None},
        {"start": "Zürich", "end": "Zürich"},
        {"start": "Den Haag", "end": "Bern"},
    ],
)
def test_the_right_reading_of_new_words_is_the_likelier(tagger, wrong):
    assert tagger.log_probability(TEXT, RIGHT) > tagger.log_probability(TEXT, wrong) + 1


def test_the_chances_of_all_readings_of_a_text_sum_to_one_at_most(tagger):
    draw = random.Random(0)
    for _ in range(20):
        words = draw.sample(["to", "from", "Oslo", "東", "7", "\ud800", "?", "İ"], 4)
        runs = [" ".join(words[a:b]) for a, b in itertools.combinations(range(5), 2)]
        records = [dict(zip(FIELDS, r, strict=True)) for r in itertools.product(runs, repeat=2)]
        assert 0 < sum(math.exp(tagger.log_probability(" ".join(words), r)) for r in records) <= 1


@pytest.mark.parametrize("judged", [3, "return", ["Oslo"]])
def test_where_answers_are_not_pieces_of_the_text_it_has_no_opinion(judged):
    examples = [(text, record | {"end": judged}) for text, record in TRIPS]
    stored = Tagger.fit(FIELDS, examples).write()
    assert Tagger.read(FIELDS, stored).log_probability(TEXT, RIGHT) == 0


def test_two_slots_that_want_the_same_words_are_settled_together_and_stay_unsure(tagger):
    parts = {
        n: Single(slot=at, values=[None], reader=Reader(kind="text")) for at, n in enumerate(FIELDS)
    }
    start, end = (13, 21), (25, 31)
    readings = [SlotReading([end, start], [0.7, 0.3], [0, 0]), SlotReading([end], [1.0], [0])]
    rerank(filled := Filled(IndexedText(TEXT), readings), parts, tagger)
    assert Members(members=parts).read(filled, "") == RIGHT and filled.confidence["start"] == 0.3
