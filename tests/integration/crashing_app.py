"""A service whose calls are logged in `calls.txt`, and block while a file `hold` exists."""

import os
from pathlib import Path

import anyio

from orchestra import Context, ModelAgent, Orchestra, Request, agent
from orchestra.testing import FunctionModel
from orchestra.tools import as_tool


async def note(call, may_block=False):
    with open("calls.txt", "a") as calls:
        print(call, file=calls)
    while may_block and Path("hold").exists():
        await anyio.sleep(0.02)


async def reply(request):
    await note(f"model {request.messages[-1]['content']}")
    await anyio.sleep(0.02)
    return str(len(request.messages) // 2)


async def fetch(number: int) -> int:
    await note(f"fetch {number}", may_block=number == 3)
    return number * 10


async def pay(amount: int) -> str:
    await note(f"pay {amount}", may_block=True)
    return "paid"


@agent
async def branch(ctx: Context, number: int) -> int:
    await ctx.complete(Request(messages=[{"role": "user", "content": str(number)}]))
    value = await ctx.call(fetch, number)
    await note(f"kept {number}")
    return value


@agent
async def fan_out(ctx: Context, width: int) -> int:
    return sum(await ctx.map(branch, range(width)))


@agent
async def payment(ctx: Context, amount: int) -> str:
    return await ctx.call(as_tool(pay, approval=True), amount)


agents = [fan_out, payment, ModelAgent("chat", "Count.")]
app = Orchestra(FunctionModel(reply), None, agents=agents, durable=os.environ["RUNS_DATABASE"])
