"""Each framework's own agent loop with the plug-ins, on its own OpenAI client."""

import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import agents
from orchestra import Orchestra
from orchestra.integrations import langchain as for_langchain
from orchestra.integrations import openai_agents as for_openai_agents
from orchestra.integrations import pydantic_ai as for_pydantic_ai

SYSTEM = "You are a careful engineer."
TASK = "Find why the parser fails. Never touch setup.py."
TRIGGER = 4000


def read_file(path: str) -> str:
    """Read a file."""
    lines = 2000 if path == "huge.py" else 50
    return "\n".join(f"line {n} of {path} holds the value {n * 7919}" for n in range(lines))


def make_tool(name, description):
    def tool() -> str:
        return f"{name} ran"

    tool.__name__, tool.__doc__ = name, description
    return tool


TOOLS = [
    make_tool("forecast", "Get the weather forecast."),
    make_tool("refund", "Refund a payment."),
    make_tool("hand_over", "Pass the conversation to a person."),
    *(make_tool(f"widget_{n}", f"Polish widget {n}.") for n in range(20)),
]


def lookup_of(framework, k=2, **options):
    return framework.plugins.ToolLookup(k, orchestra=Orchestra(None, encoders=False), **options)


def http_client():
    """Keeps no connection, which would outlive its test's event loop."""
    return openai.DefaultAsyncHttpxClient(headers={"connection": "close"})


def openai_client(url):
    return openai.AsyncOpenAI(base_url=url, api_key="none", http_client=http_client())


class PydanticAI:
    plugins = for_pydantic_ai

    def __init__(self, url, tools, compaction=None, lookup=None):
        self.agent = pydantic_ai.Agent(
            OpenAIChatModel("m", provider=OpenAIProvider(openai_client=openai_client(url))),
            system_prompt=SYSTEM,
            tools=tools,
            capabilities=[plugin for plugin in (compaction, lookup) if plugin],
        )

    async def run(self, task, history=(), stream=False):
        """The answer, and the history that the framework keeps."""
        if not stream:
            result = await self.agent.run(task, message_history=history)
            return result.output, result.all_messages()
        async with self.agent.run_stream(task, message_history=history) as result:
            return "".join([t async for t in result.stream_text(delta=True)]), result.all_messages()


class LangChain:
    plugins = for_langchain

    def __init__(self, url, tools, compaction=None, lookup=None):
        self.agent = create_agent(
            ChatOpenAI(
                model="m",
                base_url=url,
                api_key="none",
                http_async_client=http_client(),
                use_responses_api=False,
            ),
            tools,
            system_prompt=SYSTEM,
            middleware=[plugin for plugin in (compaction, lookup) if plugin],
        )

    async def run(self, task, history=(), stream=False):
        state = {"messages": [*history, ("user", task)]}
        if not stream:
            messages = (await self.agent.ainvoke(state))["messages"]
            return messages[-1].text, messages
        text = ""
        async for mode, event in self.agent.astream(state, stream_mode=["messages", "values"]):
            if mode == "values":
                messages = event["messages"]
            elif event[0].type != "tool":
                text += event[0].text
        return text, messages


class SyncLangChain(LangChain):
    async def run(self, task, history=(), stream=False):
        messages = self.agent.invoke({"messages": [*history, ("user", task)]})["messages"]
        return messages[-1].text, messages


class OpenAIAgents:
    plugins = for_openai_agents

    def __init__(self, url, tools, compaction=None, lookup=None):
        tools = [*map(agents.function_tool, tools), *([compaction.recall] if compaction else [])]
        self.agent = agents.Agent(
            "engineer",
            instructions=SYSTEM,
            model=agents.OpenAIChatCompletionsModel("m", openai_client(url)),
            tools=lookup.wrap(tools) if lookup else tools,
        )
        config = agents.RunConfig(call_model_input_filter=compaction, tracing_disabled=True)
        self.options = {"run_config": config, "max_turns": 50}

    async def run(self, task, history=(), stream=False):
        items = [*history, {"role": "user", "content": task}]
        if not stream:
            result = await agents.Runner.run(self.agent, items, **self.options)
            return result.final_output, result.to_input_list()
        result, text = agents.Runner.run_streamed(self.agent, items, **self.options), ""
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("output_text.delta"):
                text += event.data.delta
        return text, result.to_input_list()
