"""A service, and the recording of its database of durable runs.

Run it once for each version of the format: `python tests/released/durable_runs.py FILE`.
"""

import asyncio
import contextlib
import sqlite3
import sys
import tempfile
from datetime import date

from orchestra import Completion, Context, ModelAgent, Orchestra, Request, agent
from orchestra.testing import FunctionModel, Usage, tool_call
from orchestra.tools import as_tool


def service(database, effects, hangs=None):
    """Model and tool calls are noted in `effects`. Given the event `hangs`, bed 3 never ends."""

    def reply(request):
        last = request.messages[-1]["content"]
        effects.append(f"model: {last}")
        if last == "Water bed 1":
            return tool_call("water", bed=1, litres=40)
        usage = Usage(input_tokens=10, output_tokens=2, cost=0.25)
        return Completion(text=f"Noted: {last.splitlines()[-1]}", usage=usage)

    def water(bed: int, litres: int) -> str:
        effects.append(f"water {bed} {litres}")
        return "Watered."

    async def sown(bed: int) -> date:
        effects.append(f"sown {bed}")
        if hangs is not None and bed == 3:
            hangs.set()
            await asyncio.Event().wait()
        return date(2026, 3, bed)

    @agent
    async def inspect(ctx: Context, bed: int) -> date:
        await ctx.complete(Request(messages=[{"role": "user", "content": f"Bed {bed}"}]))
        return await ctx.call(sown, bed)

    @agent
    async def harvest(ctx: Context, crop: str) -> str:
        picked = await ctx.approve("Pick?", kilos=10)
        await ctx.call(water, 2, picked["kilos"])
        sold = await ctx.approve("Sell?", price=2)
        return f"{picked['kilos']} kg of {crop} at {sold['price']}"

    keeper = ModelAgent("keeper", "Help.", tools=[as_tool(water, approval=True)])
    agents = [keeper, inspect, harvest]
    return Orchestra(FunctionModel(reply), None, durable=database, agents=agents, encoders=False)


async def record(database):
    hangs = asyncio.Event()
    async with service(database, [], hangs) as orchestra:
        keeper, inspect, harvest = orchestra.agents.values()
        await orchestra.run(keeper, "Grüß dich", session="zoë")
        await orchestra.run(keeper, "Water bed 1", session="zoë")
        [pick] = (await orchestra.run(harvest, "kale", session="denied")).approvals
        await orchestra.deny(pick.id, "Too early.")
        [pick] = (await orchestra.run(harvest, "leek")).approvals
        await orchestra.approve(pick.id, {"kilos": 7})
        survey = asyncio.create_task(orchestra.map(inspect, [1, 2, 3]))
        await hangs.wait()
        await asyncio.sleep(2)  # the other branches end, and are saved
        survey.cancel()
        await asyncio.wait([survey])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(record(f"{scratch}/runs.db"))
        with contextlib.closing(sqlite3.connect(f"{scratch}/runs.db")) as connection:
            connection.execute("VACUUM INTO ?", [sys.argv[1]])
