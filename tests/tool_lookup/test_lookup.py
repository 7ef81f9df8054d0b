import pytest

from orchestra import InputError, ModelError, ToolLookup
from orchestra.testing import Capabilities, FunctionModel, ScriptedModel
from orchestra.tools import Tool
from orchestra_agents.retrieval import DEFAULT_EMBEDDER
from orchestra_agents.retrieval.vectors import MULTILINGUAL_EMBEDDER
from orchestra_agents.tool_lookup import ToolLookupInput
from orchestra_engine.errors import ModelLoadError
from orchestra_engine.local.records.model import RecordModel

pytestmark = pytest.mark.anyio

TOOLS = [
    Tool("get_weather", "Get the weather forecast for a city."),
    Tool("send_email", "Send an email to a person."),
    Tool("convert_currency", "Convert money from one currency to another."),
    Tool("search", "Look up pages on the web."),
]
TWINS = [
    Tool("mail.send", "Send an email to a person."),
    Tool("mail_send", "Send an email to a person."),
]


def names(selection):
    return [match.name for match in selection.tools]


async def test_a_tool_is_found_by_meaning(ask):
    found = await ask(ToolLookup(TOOLS, k=2), "How many euros are 40 dollars?")
    assert (names(found)[0], found.rung) == ("convert_currency", "encoder")
    first, second = found.tools
    assert first.score > second.score


async def test_none_fits_is_an_answer(ask):
    assert (await ask(ToolLookup(TOOLS), "What is the weather in Oslo?")).fits
    assert not (await ask(ToolLookup(TOOLS), "Prove that there are infinitely many primes")).fits


@pytest.mark.parametrize(
    ("query", "first", "rung"),
    [
        ("search", "search", "exact"),
        ("SEND_EMAIL", "send_email", "exact"),
        ("Use send_email for the weather forecast of this city", "send_email", "exact"),
        ("Use `search` for the weather forecast of this city", "search", "exact"),
        ("I search for the weather forecast of this city", "get_weather", "encoder"),
    ],
)
async def test_an_exact_name_comes_first(ask, query, first, rung):
    found = await ask(ToolLookup(TOOLS), query)
    assert (names(found)[0], found.rung, found.fits) == (first, rung, True)


async def test_the_denoiser_reranks_unless_told_not_to(ask):
    assert not (await ask(ToolLookup(TWINS, rerank=False), "Send an email")).reranked
    assert (await ask(ToolLookup(TWINS), "Send an email")).reranked


async def test_a_denoiser_that_will_not_load_is_noted(ask, monkeypatch):
    def fail(self):
        raise ModelLoadError("No network.")

    monkeypatch.setattr(RecordModel, "_open", fail)
    found = await ask(ToolLookup(TOOLS), "Send an email")
    assert (names(found)[0], found.reranked) == ("send_email", False)
    assert "No network." in found.notes[0]


async def test_the_catalogue_updates_incrementally(ask, encoders):
    lookup = ToolLookup(TOOLS)
    await ask(lookup, "Play a song")
    lookup.catalog.add(Tool("play_music", "Play a song."))
    lookup.catalog.remove("search")
    found = await ask(lookup, "Play a song")
    assert names(found)[0] == "play_music" and "search" not in names(found)
    assert len(encoders[DEFAULT_EMBEDDER].passages) == len(TOOLS) + 1


async def test_a_query_may_bring_its_own_tools(ask):
    found = await ask(ToolLookup(TWINS), ToolLookupInput(query="rain in Oslo", tools=TOOLS, k=1))
    assert names(found) == ["get_weather"]


async def test_another_script_goes_to_the_multilingual_embedder(ask, encoders):
    found = await ask(ToolLookup([*TOOLS, Tool("forecast", "查询天气预报")]), "明天的天气预报")
    assert names(found)[0] == "forecast"
    assert encoders[MULTILINGUAL_EMBEDDER].passages and not encoders[DEFAULT_EMBEDDER].passages


async def test_without_encoders_or_models_it_says_what_it_could_not_do(ask):
    tool = Tool("weather", "Forecasts.", {"properties": {"city": {"type": "string"}}})
    query = ToolLookupInput(query="Weather forecast for Oslo", fill_arguments=True)
    found = await ask(ToolLookup([*TWINS, tool], threshold=0.4), query, encoders=False)
    assert (names(found)[0], found.arguments) == ("weather", None)
    assert "Only words" in found.notes[0] and "needs a model" in found.notes[1]


async def test_no_arguments_are_filled_when_nothing_fits(ask):
    tool = Tool("weather", "Forecasts.", {"properties": {"city": {"type": "string"}}})
    query = ToolLookupInput(query="Prove that Oslo has infinitely many primes", fill_arguments=True)
    model = ScriptedModel([])
    found = await ask(ToolLookup([*TWINS, tool], ask_model=False), query, model)
    assert (found.fits, found.arguments, model.requests) == (False, None, [])


async def test_empty_and_huge_queries_get_an_answer(ask):
    assert not (await ask(ToolLookup(TOOLS), "  ")).fits
    assert "no tools" in (await ask(ToolLookup(), "weather")).notes[0]
    assert names(await ask(ToolLookup(TOOLS), "weather " * 100_000))[0] == "get_weather"


@pytest.mark.parametrize(
    "query", [None, {"query": 3}, {"query": "a", "k": 0}, {"qeury": "a"}, "a" * 1_000_001], ids=type
)
async def test_wrong_input_is_refused(ask, query):
    with pytest.raises(InputError, match="input of tool-lookup"):
        await ask(ToolLookup(TOOLS), query)


def picking(word):
    def read(text, question):
        return next(option for option in question.options if word in option)

    return ScriptedModel([], reader=read)


@pytest.mark.parametrize(
    ("ask_model", "tier", "rung"),
    [
        (None, "model", "encoder"),
        (True, "model", "fast"),
        (None, "deep_model", "deep"),
        (False, "deep_model", "encoder"),
    ],
)
async def test_who_settles_a_tie(ask, ask_model, tier, rung):
    lookup = ToolLookup(TWINS, rerank=False, ask_model=ask_model)
    assert (await ask(lookup, "Send an email", **{tier: picking("mail_send")})).rung == rung


async def test_a_small_model_is_not_asked_to_choose(ask):
    model = ScriptedModel([], capabilities=Capabilities(small=True))
    found = await ask(ToolLookup(TWINS, ask_model=True), "Write to Ana", model)
    assert (found.rung, model.requests) == ("encoder", [])


async def test_a_smaller_request_does_not_fit_a_tool_that_deletes_everything(ask):
    tools = [*TOOLS, Tool("delete_account", "Delete a customer's account for good.")]
    assert not (await ask(ToolLookup(tools), "Remove the saved card from my account")).fits


@pytest.mark.parametrize("name", ["mail.send", "mail_send"])
async def test_a_model_without_reads_answers_in_json(ask, name):
    def answer(request):
        options = request.format.schema["properties"]["answer"]["enum"]
        return {"answer": next(option for option in options if name in option)}

    lookup = ToolLookup(TWINS, rerank=False)
    assert names(await ask(lookup, "Send an email", deep_model=FunctionModel(answer)))[0] == name


@pytest.mark.parametrize("reply", [ModelError("Overloaded."), "Maybe."])
async def test_a_failing_model_leaves_the_encoders_answer(ask, reply):
    lookup = ToolLookup(TWINS, rerank=False)
    found = await ask(lookup, "Send an email", deep_model=ScriptedModel([reply]))
    assert (found.rung, found.fits) == ("encoder", True)
    assert "The deep model failed." in found.notes[0]
