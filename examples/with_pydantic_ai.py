"""Compaction and tool lookup in a pydantic-ai agent. Needs `pip install pydantic-ai-slim`."""

from code_reading import ANSWER, CALLS, TASK, TOOLS, report
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from orchestra.integrations.pydantic_ai import Compaction, ToolLookup

script = iter([*(ToolCallPart(name, arguments) for name, arguments in CALLS), TextPart(ANSWER)])


def scripted_model(messages, info):
    report(len(info.function_tools), [message.parts for message in messages])
    return ModelResponse([next(script)])


compaction = Compaction(trigger=6000)
agent = Agent(FunctionModel(scripted_model), tools=TOOLS, capabilities=[compaction, ToolLookup(3)])

print(agent.run_sync(TASK).output)
print(f"Compactions: {compaction.compactions}")
