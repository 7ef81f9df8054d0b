"""Compaction and tool lookup in a LangChain agent. Needs `pip install langchain`."""

from code_reading import ANSWER, CALLS, TASK, TOOLS, report
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from orchestra.integrations.langchain import Compaction, ToolLookup


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


@wrap_model_call
def reporter(request, handler):
    report(len(request.tools), [message.content for message in request.messages])
    return handler(request)


turns = [
    AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call_{number}"}])
    for number, (name, arguments) in enumerate(CALLS)
]
model = ScriptedModel(messages=iter([*turns, ANSWER]))

compaction = Compaction(trigger=6000)
agent = create_agent(model, TOOLS, middleware=[compaction, ToolLookup(3), reporter])

print(agent.invoke({"messages": TASK})["messages"][-1].text)
print(f"Compactions: {compaction.compactions}")
