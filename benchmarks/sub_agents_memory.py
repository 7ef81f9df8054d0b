"""The peak memory of a process that has run every built-in sub-agent, with the default model.

python -m benchmarks.sub_agents_memory
"""

import resource

import anyio

from orchestra import Orchestra
from orchestra.catalog import builtin_agent

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"name": "get_weather", "description": "Get a city's forecast.", "inputSchema": CITY}]
NOTE = "The library closes in May. Its roof will be mended. The work takes eight weeks."
INPUTS = {
    "extractor": {"text": "Ingrid lives in Oslo.", "schema": CITY},
    "summarizer": {"text": NOTE, "query": "How long does it take?"},
    "validator": {"claim": "Hello! The library is shut for repairs.", "source": NOTE},
    "router": {"task": "Look over this for me and say if it holds up"},
    "triage": {"text": "1 failed, 3 passed in 0.1s"},
    "compactor": {"messages": [{"role": "user", "content": NOTE}], "budget": 1000},
    "tool-lookup": {"query": "What is the weather in Oslo?", "tools": TOOLS},
}
# Tool lookup writes arguments only when it is sure of the tool, so this request names the tool.
CALL = {"query": "Call get_weather for Oslo.", "tools": TOOLS, "fill_arguments": True}


def report(after: str) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"After {after}: {peak:.2f} GiB", flush=True)


async def main() -> None:
    async with Orchestra() as orchestra:
        for name, given in INPUTS.items():
            agent = builtin_agent(name)
            await orchestra.run(agent, agent.parse(given))
            report(f"the {name}")
        lookup = builtin_agent("tool-lookup")
        result = await orchestra.run(lookup, lookup.parse(CALL))
        report(f"the language model wrote {result.output.arguments}")


if __name__ == "__main__":
    anyio.run(main)
