"""`/v1/responses`, through the real `openai` client and on the wire."""

import json

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from orchestra import InputError, ModelError
from orchestra.server.errors import ApiError
from orchestra.server.parameters import parse
from orchestra.server.response_items import ResponsesBody
from orchestra.testing import FunctionModel, ScriptedModel, tool_call
from orchestra_engine.completion import Chunk, Completion
from tests.server.test_chat import JSON, sdk

HELLO = {"model": "default", "input": "Hello"}
WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}
MAPS = {"type": "namespace", "name": "maps", "description": "", "tools": [WEATHER]}


def test_a_response_and_the_parameters_behind_it(serve):
    server = serve(lambda request: "Hi there")
    response = sdk(server).responses.create(
        model="default",
        instructions="Be brief.",
        input=[
            {"role": "user", "content": [{"type": "input_text", "text": t} for t in "ab"]},
            {"type": "reasoning", "id": "rs_1", "summary": []},
        ],
        max_output_tokens=7,
        temperature=0.5,
        reasoning={"effort": "max", "summary": "auto"},
        text={"verbosity": "low"},
        include=["reasoning.encrypted_content"],
        store=True,
        truncation="auto",
    )
    Response.model_validate(response.to_dict())
    assert (response.output_text, response.status) == ("Hi there", "completed")
    assert (response.usage.input_tokens, response.usage.total_tokens) == (4, 6)
    [request] = server.model.requests
    assert request.messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "a\nb"},
    ]
    assert (request.max_tokens, request.temperature, request.effort) == (7, 0.5, "high")


def test_a_tool_loop_and_a_typed_answer(serve):
    class City(BaseModel):
        name: str

    calls = [tool_call("weather", city="Oslo"), tool_call("weather", city="Lima")]
    server = serve(ScriptedModel([calls, City(name="Oslo")]))
    responses = sdk(server).responses
    asked = responses.create(**HELLO, tools=[WEATHER], tool_choice=WEATHER).output
    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": "-3"} for c in asked
    ]
    history = [{"role": "user", "content": "Hello"}, *asked, *results]
    with responses.stream(model="default", input=history, text_format=City) as stream:
        assert stream.get_final_response().output_parsed == City(name="Oslo")
    first, second = server.model.requests
    assert first.tool_choice == {"type": "function", "function": {"name": "weather"}}
    assert [m["role"] for m in second.messages] == ["user", "assistant", "tool", "tool"]
    assert [call["id"] for call in second.messages[1]["tool_calls"]] == [c.id for c in calls]
    assert second.format.schema["required"] == ["name"]


@pytest.mark.parametrize(
    ("reply", "items", "ending"),
    [
        ("one\u2028two three", ["message"], "completed"),
        ("", ["message"], "completed"),
        ([tool_call("weather")] * 2, ["function_call"] * 2, "completed"),
        (
            Completion(text="So", tool_calls=[tool_call("f")]),
            ["message", "function_call"],
            "completed",
        ),
        (Completion(text="cut", finish_reason="length"), ["message"], "incomplete"),
    ],
)
def test_a_streams_events_are_valid_and_add_up(serve, reply, items, ending):
    text = serve(lambda request: reply).post("/v1/responses", json=HELLO | {"stream": True}).text
    events = []
    for number, block in enumerate(text.removesuffix("\n\n").split("\n\n")):
        name, data = block.split("\n")
        event = json.loads(data.removeprefix("data: "))
        assert (name, event["sequence_number"]) == (f"event: {event['type']}", number)
        events.append(EVENT.validate_python(event))
    assert (events[0].type, events[-1].type) == ("response.created", f"response.{ending}")
    response = events[-1].response
    assert [item.type for item in response.output] == items
    assert [e.item for e in events if e.type == "response.output_item.done"] == response.output
    assert sum(e.type == "response.output_item.added" for e in events) == len(items)
    deltas = [e.delta for e in events if e.type == "response.output_text.delta"]
    assert "".join(deltas) == response.output_text


EVENT = TypeAdapter(ResponseStreamEvent)


def test_a_failure_in_mid_stream_raises_in_the_client(serve):
    class Breaks(FunctionModel):
        async def stream(self, request):
            yield Chunk(text="so far")
            raise ModelError("It broke.")

    with pytest.raises(openai.APIError, match="It broke"):
        list(sdk(serve(Breaks(str))).responses.create(**HELLO, stream=True))


@pytest.mark.parametrize(
    ("change", "param", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole history"),
        ({"background": True}, "background", "not supported"),
        ({"input": [{"type": "item_reference", "id": "m"}]}, "input[0]", "item_reference"),
        ({"input": [{"type": "reasoning"}]}, "input", "no message"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0]",
            "input_image",
        ),
        ({"tools": [{"type": "computer"}]}, "tools[0]", "computer"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice", "web_search"),
        (
            {"tools": [{"type": "web_search"}], "tool_choice": "required"},
            "tool_choice",
            "not among",
        ),
        ({"tools": [MAPS, WEATHER | {"name": "maps__weather"}]}, "tools", "Rename one"),
        ({"tool_choice": WEATHER}, "tool_choice", "not among"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "required"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(change, param, words):
    with pytest.raises(ApiError) as refused:
        parse(ResponsesBody, HELLO | change).request()
    assert (refused.value.status, refused.value.param) == (400, param)
    assert words in refused.value.message


@given(st.dictionaries(st.sampled_from(list(ResponsesBody.model_fields)), JSON, max_size=2))
def test_any_body_is_a_request_or_a_400(change):
    try:
        assert parse(ResponsesBody, HELLO | change).request().messages
    except (ApiError, InputError) as error:
        assert ApiError.of(error).status == 400


def test_namespaces_and_custom_tools_go_there_and_back(serve):
    patch = {"type": "custom", "name": "patch"}
    tools = [WEATHER, MAPS | {"tools": [WEATHER, patch]}, {"type": "web_search_preview"}]
    tools.append(MAPS | {"name": "n" * 100})
    calls = [tool_call("maps__weather", city="Oslo"), tool_call("maps__patch", input='a "é"\n')]
    server = serve(ScriptedModel([calls, "Done."]))
    events = [e.to_dict() for e in sdk(server).responses.create(**HELLO, tools=tools, stream=True)]
    *_, last = [TypeAdapter(ResponseStreamEvent).validate_python(event) for event in events]
    function, custom = last.response.output
    assert (function.namespace, function.name) == ("maps", "weather")
    assert (custom.namespace, custom.name, custom.input) == ("maps", "patch", 'a "é"\n')
    assert [tool.type for tool in last.response.tools] == ["function", "namespace", "namespace"]

    image = [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]
    history = [
        {"type": "additional_tools", "role": "developer", "tools": tools},
        {"type": "agent_message", "author": "/root", "content": [{"text": "Look."}]},
        function,
        custom,
        {"type": "function_call_output", "call_id": function.call_id, "output": image},
        {"type": "custom_tool_call_output", "call_id": custom.call_id, "output": "ok"},
    ]
    choice = {"type": "custom", "namespace": "maps", "name": "patch"}
    sdk(server).responses.create(model="default", input=history, tool_choice=choice)
    first, second = server.model.requests
    *names, long_name = [tool["function"]["name"] for tool in first.tools]
    assert (names, len(long_name)) == (["weather", "maps__weather", "maps__patch"], 64)
    assert (second.tools, second.tool_choice["function"]) == (first.tools, {"name": "maps__patch"})
    task, asked, picture, patched = second.messages
    sent = [
        (c["function"]["name"], json.loads(c["function"]["arguments"])) for c in asked["tool_calls"]
    ]
    assert sent == [(call.name, json.loads(call.arguments)) for call in calls]
    assert (task["content"], patched["content"]) == ("From /root:\nLook.", "ok")
    assert "left out" in picture["content"]
