"""The larger encoders, for real: the reranker, the router's second look, the multilingual one."""

import pytest

from orchestra import Orchestra, Router, ToolLookup
from orchestra.tools import Tool

pytestmark = pytest.mark.anyio

TOOLS = [
    Tool("get_weather", "Get the weather forecast for a city."),
    Tool("send_email", "Send an email to a person."),
    Tool("buy_ticket", "Buy a train ticket."),
    Tool("cancel_ticket", "Cancel a train ticket."),
]
ROUTES = [{"name": tool.name, "description": tool.description} for tool in TOOLS]


async def test_a_close_call_is_settled_by_the_larger_encoders():
    task = "I no longer need my seat on the train"
    async with Orchestra(None) as orchestra:
        found = (await orchestra.run(ToolLookup(TOOLS), task)).output
        pick = (await orchestra.run(Router(ROUTES), task)).output
    assert (found.tools[0].name, found.reranked) == ("cancel_ticket", True)
    assert (pick.candidates[0], pick.reranked) == ("cancel_ticket", True)


async def test_a_tool_on_the_same_subject_does_not_fit_the_opposite_action():
    lookup = ToolLookup([Tool("create_album", "Create a new photo album.")])
    async with Orchestra(None) as orchestra:
        wanted = (await orchestra.run(lookup, "Create a new photo album for Rome")).output
        reworded = (await orchestra.run(lookup, "Start a photo album of Rome")).output
        opposite = (await orchestra.run(lookup, "Delete the photo album of Rome")).output
        missed = (await orchestra.run(lookup, "Erase the photo album of Rome")).output
    assert wanted.fits and not opposite.fits and not missed.fits
    assert reworded.confidence > 0.6 > max(opposite.confidence, missed.confidence)


@pytest.mark.parametrize("task", ["明天北京的天气怎么样", "Какая завтра погода в Москве?"])
async def test_other_scripts_reach_english_descriptions(task):
    async with Orchestra(None) as orchestra:
        assert (await orchestra.run(ToolLookup(TOOLS), task)).output.tools[0].name == "get_weather"
        assert (await orchestra.run(Router(ROUTES), task)).output.route == "get_weather"
