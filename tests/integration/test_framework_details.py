"""What only one framework has: its own kinds of message, and its own ways to stop and go on."""

import json

import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openai.types.responses import ResponseReasoningItem
from pydantic_ai.messages import (
    BinaryContent,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel

import agents
from orchestra.compaction import check_request, count_tokens
from tests.integration.framework_loops import (
    TASK,
    TOOLS,
    TRIGGER,
    LangChain,
    OpenAIAgents,
    PydanticAI,
    lookup_of,
    read_file,
)

pytestmark = pytest.mark.anyio

PATHS = [f"src/part_{n}.py" for n in range(7)]


def pydantic_model(*replies):
    """A scripted model, and the messages and tools' names that each call gave it."""
    pending, calls = list(replies), []

    def reply(messages, info):
        calls.append((messages, {tool.name for tool in info.function_tools}))
        return ModelResponse(pending.pop(0))

    return FunctionModel(reply), calls


def signatures(messages):
    return [p.signature for m in messages for p in m.parts if isinstance(p, ThinkingPart)]


async def test_pydantic_ai_drops_only_the_thinking_that_a_compaction_invalidates():
    steps = [
        [ThinkingPart("Hm.", signature=path), ToolCallPart("read_file", {"path": path})]
        for path in PATHS
    ]
    model, calls = pydantic_model(*steps, [TextPart("Done.")])
    compaction = PydanticAI.plugins.Compaction(TRIGGER)
    result = await pydantic_ai.Agent(model, tools=[read_file], capabilities=[compaction]).run(TASK)
    sent = [signatures(messages) for messages, _ in calls]
    fired = sent.index([], 1)
    assert sent[fired - 1] == PATHS[: fired - 1] and sent[fired + 1] == [PATHS[fired]]
    assert signatures(result.all_messages()) == PATHS


async def test_pydantic_ai_keeps_an_image_and_its_own_retries_through_compaction():
    image = BinaryContent(b"not really a picture", media_type="image/png")
    steps = [[ToolCallPart("read_file", {"path": path})] for path in PATHS]
    wrong = [[ToolCallPart("read_file", "{not json")], [TextPart("Too soon.")]]
    model, calls = pydantic_model(*wrong, *steps, [TextPart("Too soon.")], [TextPart("Done.")])
    compaction = PydanticAI.plugins.Compaction(TRIGGER)
    agent = pydantic_ai.Agent(model, tools=[read_file], capabilities=[compaction], retries=3)

    @agent.output_validator
    def is_done(text: str) -> str:
        if text != "Done.":
            raise pydantic_ai.ModelRetry("Keep going.")
        return text

    assert (await agent.run([TASK, image])).output == "Done."
    messages, _ = calls[-1]
    assert compaction.compactions
    assert messages[0].parts[0].content == [TASK, image]
    assert "Keep going." in repr(messages[-1])


async def test_pydantic_ai_shows_a_tool_that_the_settings_force():
    model, calls = pydantic_model([ToolCallPart("refund")], [TextPart("Done.")])
    agent = pydantic_ai.Agent(
        model,
        tools=TOOLS,
        capabilities=[lookup_of(PydanticAI)],
        model_settings=lambda ctx: {"tool_choice": ["refund"]} if ctx.run_step <= 1 else {},
    )
    await agent.run("What is the weather forecast?")
    assert "refund" in calls[0][1]


class ChatModel(GenericFakeChatModel):
    calls: list = []  # noqa: RUF012 (pydantic copies it)

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        self.calls.append(messages)
        return super()._generate(messages, *arguments, **options)


def thinking_model():
    steps = [
        AIMessage(
            [{"type": "thinking", "thinking": "Hm.", "signature": f"signed {path}"}],
            tool_calls=[{"name": "read_file", "args": {"path": path}, "id": f"call_{n}"}],
            response_metadata={"model_provider": "anthropic"},
        )
        for n, path in enumerate(PATHS)
    ]
    return ChatModel(messages=iter([*steps, "Done."]))


@pytest.mark.parametrize("keep_thinking", [False, True])
def test_langchain_drops_only_the_thinking_that_a_compaction_invalidates(keep_thinking):
    model = thinking_model()
    compaction = LangChain.plugins.Compaction(TRIGGER, keep_thinking=keep_thinking)
    state = create_agent(model, [read_file], middleware=[compaction]).invoke({"messages": TASK})
    sent = [repr([m.content for m in messages]).count("signed") for messages in model.calls]
    fired = next(index for index, count in enumerate(sent) if count != index)
    assert sent[fired : fired + 2] == [keep_thinking, keep_thinking + 1]
    assert repr(state).count("signed") == len(PATHS)


def test_a_langgraph_node_that_calls_its_model_itself():
    model, tools, bound = thinking_model(), [*map(tool, [*TOOLS, read_file])], []
    compaction, lookup = LangChain.plugins.Compaction(TRIGGER), lookup_of(LangChain)
    tools += [*compaction.tools, *lookup.tools]

    def ask(state):
        bound.append({tool.name for tool in lookup.select(tools, state["messages"])})
        return {"messages": model.invoke(compaction.fit(state["messages"]))}

    graph = StateGraph(MessagesState).add_node(ask).add_node(ToolNode(tools))
    graph.add_edge(START, "ask").add_edge("tools", "ask")
    graph.add_conditional_edges("ask", tools_condition)
    state = graph.compile().invoke({"messages": [("user", "Read each file.")]})
    assert state["messages"][-1].text == "Done."
    assert "line 25 of src/part_0.py" not in repr(model.calls[-1])
    assert {"read_file", "recall", "find_tools"} <= bound[-1] and len(bound[-1]) <= 4


def agents_run(model, tools, task, compaction=None, session=None, **settings):
    agent = agents.Agent("engineer", model=model, tools=tools, **settings)
    config = agents.RunConfig(call_model_input_filter=compaction, tracing_disabled=True)
    return agents.Runner.run(agent, task, run_config=config, session=session)


def agents_tools():
    return [*map(agents.function_tool, TOOLS)]


def shown(model):
    return {tool.name for tool in model.last_call.tools}


async def test_the_agents_sdk_sends_valid_responses_items_and_keeps_its_session_whole():
    steps = [
        [
            ResponseReasoningItem(id=f"rs_{n}", type="reasoning", summary=[]),
            function_call("read_file", {"path": path}, call_id=f"call_{n}", item_id=f"fc_{n}"),
        ]
        for n, path in enumerate(PATHS)
    ]
    model = ScriptedModel([*steps, [assistant_message("Done.")]])
    compaction, session = OpenAIAgents.plugins.Compaction(TRIGGER), agents.SQLiteSession("one")
    await agents_run(model, [agents.function_tool(read_file)], TASK, compaction, session)
    assert compaction.compactions
    for call in model.calls:
        assert check_request(call.input) == [] and count_tokens(call.input) <= TRIGGER
    stored = await session.get_items()
    session.close()
    assert [item["output"] for item in stored if "output" in item] == [*map(read_file, PATHS)]


async def test_the_agents_sdk_leaves_a_history_on_the_server_alone():
    steps = [[function_call("read_file", {"path": "huge.py"}, call_id="call_1")]]
    model = ScriptedModel([*steps, [assistant_message("Done.")]])
    agent = agents.Agent("engineer", model=model, tools=[agents.function_tool(read_file)])
    compaction = OpenAIAgents.plugins.Compaction(TRIGGER)
    config = agents.RunConfig(call_model_input_filter=compaction, tracing_disabled=True)
    await agents.Runner.run(agent, TASK, run_config=config, previous_response_id="earlier")
    assert [item["output"] for item in model.last_call.input] == [read_file("huge.py")]


async def test_the_agents_sdk_obeys_a_forced_tool_and_a_tools_own_switch():
    model, tools = ScriptedModel([[assistant_message("Done.")]]), agents_tools()
    tools[0].is_enabled = lambda context, agent: False
    forced = agents.ModelSettings(tool_choice="refund")
    wrapped = lookup_of(OpenAIAgents).wrap(tools)
    await agents_run(model, wrapped, "What is the weather forecast?", model_settings=forced)
    assert "refund" in shown(model) and "forecast" not in shown(model)


async def test_the_agents_sdk_shows_every_tool_for_an_image_alone():
    model = ScriptedModel([[assistant_message("Done.")]])
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    tools = lookup_of(OpenAIAgents).wrap(agents_tools())
    await agents_run(model, tools, [{"role": "user", "content": [image]}])
    assert len(shown(model)) == len(tools)


async def test_the_agents_sdk_resumes_a_stored_run_with_the_tool_that_it_had_found():
    model = ScriptedModel(
        [
            [function_call("find_tools", {"query": "refund a payment"}, call_id="call_1")],
            [function_call("refund", {}, call_id="call_2")],
            [assistant_message("Done.")],
        ]
    )

    def new_agent():
        tools = agents_tools()
        tools[1].needs_approval = True
        return agents.Agent("clerk", model=model, tools=lookup_of(OpenAIAgents).wrap(tools))

    config = agents.RunConfig(tracing_disabled=True)
    paused = await agents.Runner.run(new_agent(), "The weather forecast?", run_config=config)
    saved, agent = json.loads(json.dumps(paused.to_state().to_json())), new_agent()
    state = await agents.RunState.from_json(agent, saved)
    state.approve(*state.get_interruptions())
    assert (await agents.Runner.run(agent, state, run_config=config)).final_output == "Done."
    assert model.last_call.input[-1]["output"] == "refund ran"
