import numpy as np
import pytest

from orchestra import InputError, Orchestra, Router, agent
from orchestra.testing import ScriptedModel
from orchestra_agents.router import classifier
from orchestra_agents.router.agent import RERANK_RANGE

pytestmark = pytest.mark.anyio

ROUTES = [
    {"name": "billing", "description": "Invoices, refunds and card charges."},
    {"name": "login", "examples": ["I forgot my password", "My account is locked"]},
    {
        "name": "shipping",
        "description": "Parcels and delivery.",
        "examples": ["Where is my order?"],
    },
]
STRAY = "Who painted the Mona Lisa?"


@pytest.mark.parametrize(
    ("task", "route"),
    [
        ("My card was charged twice, I want a refund", "billing"),
        ("I cannot sign in with my password", "login"),
        ("When will my package be delivered?", "shipping"),
        (STRAY, None),
        ("", None),
    ],
)
async def test_a_task_is_routed_by_descriptions_or_examples(ask, task, route):
    pick = await ask(Router(ROUTES, rerank=False), task)
    assert (pick.route, pick.abstained) == (route, route is None)


async def test_a_known_example_needs_no_encoder(ask):
    pick = await ask(Router(ROUTES), "i forgot my  password!")
    assert (pick.route, pick.confidence, pick.rung) == ("login", 1, "exact")


async def test_it_abstains_to_its_fallback_below_the_threshold(ask):
    assert (await ask(Router(ROUTES, fallback="human"), STRAY)).route == "human"
    assert not (await ask(Router(ROUTES, threshold=0), STRAY)).abstained


async def test_only_a_doubtful_task_gets_a_second_look(ask):
    low, high = RERANK_RANGE
    looks = []
    vague = ["Where is my money?", "The card did not arrive", "I need help", "Change my address"]
    for task in (STRAY, *vague, "I forgot my password again"):
        first = await ask(Router(ROUTES, rerank=False), task)
        looks.append((await ask(Router(ROUTES), task)).reranked)
        assert looks[-1] == (low < first.confidence < high)
    assert set(looks) == {True, False}


async def test_without_encoders_words_route_and_a_model_settles_doubt(ask):
    pick = await ask(Router(ROUTES), "refund this invoice", encoders=False)
    assert pick.route == "billing" and "Only words" in pick.notes[0]

    def read(text, question):
        return next(option for option in question.options if "billing" in option)

    model = ScriptedModel([], reader=read)
    pick = await ask(Router(ROUTES), "I want my money back", model, encoders=False)
    assert (pick.route, pick.rung) == ("billing", "fast")


@pytest.mark.parametrize("task", ["password " * 100_000, "パスワード", "\ud800 ???"], ids=len)
async def test_odd_text_gets_a_probability_or_a_clear_error(ask, task):
    try:
        assert 0 <= (await ask(Router(ROUTES[:1]), task)).confidence <= 1
    except InputError as error:
        assert "\ud800" in task and "unicode" in str(error)


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ([], "0 routes"),
        ({"billing": "Invoices."}, "Give a list"),
        (["billing"], "not a route"),
        ([{"description": "x"}], "name is None"),
        ([{"name": "a", "examples": "one"}], "list of texts"),
        ([{"name": "a", "example": []}], "unknown field 'example'"),
        ([{"name": "a"}, {"name": "a"}], "2 routes are named"),
    ],
)
def test_wrong_routes_are_refused(routes, message):
    with pytest.raises(InputError, match=message):
        Router(routes)


def test_more_examples_than_landmarks_still_reach_every_route(monkeypatch):
    monkeypatch.setattr(classifier, "MAX_LANDMARKS", 10)
    chance = np.random.default_rng(0)
    centres = chance.normal(size=(5, 32))
    examples = classifier.unit(centres.repeat(20, 0) + 0.3 * chance.normal(size=(100, 32)))
    fitted = classifier.Classifier(examples, [20] * 5)
    assert [fitted.rank(centre)[0][0] for centre in classifier.unit(centres)] == [0, 1, 2, 3, 4]


@agent
async def billing(ctx, task: str) -> str:
    """Handles invoices, refunds and card charges."""
    return f"billing: {task}"


@agent
async def weather(ctx, task: str) -> str:
    """Gives the weather forecast."""
    return "sunny"


async def test_route_picks_and_runs(encoders):
    async with Orchestra(None, agents=[billing, weather]) as orchestra:
        assert (await orchestra.route("Refund my invoice")).output == "billing: Refund my invoice"
        assert (await orchestra.route(STRAY, default=weather)).output == "sunny"
        with pytest.raises(InputError, match="None of the agents"):
            await orchestra.route(STRAY)
    with pytest.raises(InputError, match="no agents"):
        await Orchestra(None).route("anything")
