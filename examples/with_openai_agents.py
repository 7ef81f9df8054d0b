"""Compaction and tool lookup in the OpenAI Agents SDK. Needs `pip install openai-agents`."""

from agents.testing import ScriptedModel, assistant_message, function_call
from code_reading import ANSWER, CALLS, TASK, TOOLS, report

from agents import Agent, RunConfig, Runner, function_tool
from orchestra.integrations.openai_agents import Compaction, ToolLookup

turns = [
    [function_call(name, arguments, call_id=f"call_{number}")]
    for number, (name, arguments) in enumerate(CALLS)
]
model = ScriptedModel([*turns, [assistant_message(ANSWER)]])

compaction = Compaction(trigger=6000)
tools = ToolLookup(3).wrap([*map(function_tool, TOOLS), compaction.recall])
config = RunConfig(call_model_input_filter=compaction, tracing_disabled=True)

result = Runner.run_sync(Agent("reader", model=model, tools=tools), TASK, run_config=config)

for call in model.calls:
    report(len(call.tools), call.input)
print(result.final_output)
print(f"Compactions: {compaction.compactions}")
