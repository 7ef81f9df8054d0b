"""What judges a skill's answer besides the adapter: the tagger, and the examples' habits."""

import itertools
import math
import random

import pytest

from orchestra_agents.skills.habits import Habits
from orchestra_agents.skills.tagger import Tagger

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
def tagger(tmp_path_factory):
    path = tmp_path_factory.mktemp("tagger") / "tagger.safetensors"
    Tagger.fit(FIELDS, TRIPS).write(path)
    return Tagger.read(FIELDS, path)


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
    assert tagger.log_chance(TEXT, RIGHT) > tagger.log_chance(TEXT, wrong) + 1


def test_the_chances_of_all_readings_of_a_text_sum_to_one_at_most(tagger):
    draw = random.Random(0)
    for _ in range(20):
        words = draw.sample(["to", "from", "Oslo", "東", "7", "\ud800", "?", "İ"], 4)
        runs = [" ".join(words[a:b]) for a, b in itertools.combinations(range(5), 2)]
        records = [dict(zip(FIELDS, r, strict=True)) for r in itertools.product(runs, repeat=2)]
        assert 0 < sum(math.exp(tagger.log_chance(" ".join(words), r)) for r in records) <= 1


@pytest.mark.parametrize("judged", [3, "return", ["Oslo"]])
def test_where_answers_are_not_pieces_of_the_text_it_has_no_opinion(tmp_path, judged):
    examples = [(text, record | {"end": judged}) for text, record in TRIPS]
    Tagger.fit(FIELDS, examples).write(tmp_path / "none")
    assert Tagger.read(FIELDS, tmp_path / "none").log_chance(TEXT, RIGHT) == 0


def test_a_slip_in_copying_is_mended_and_an_invention_is_not():
    habits, written = Habits.of(TRIPS), {"start": "Den Hag", "end": "Bern"}
    assert habits.departure(TEXT, written)
    assert habits.mended(TEXT, written) == {"start": "Den Haag", "end": "Bern"}
