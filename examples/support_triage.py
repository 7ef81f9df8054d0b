"""Support triage: route a ticket, look up a tool, fill it in, validate it, and escalate doubts.

    python examples/support_triage.py ["a ticket" ...]

Set ORCHESTRA_DEEP_MODEL=NAME@URL to give doubtful tickets a second attempt. Nothing is executed.
"""

import sys
from typing import Any

from pydantic import BaseModel

from orchestra import (
    Context,
    Escalate,
    Orchestra,
    Router,
    ToolLookup,
    Validation,
    Validator,
    ValidatorInput,
    agent,
)
from orchestra.tools import ToolLookupInput, as_tool


def refund_order(order_number: int) -> None:
    """Refund the payment for an order."""


def send_invoice(email: str) -> None:
    """Send a copy of the latest invoice to an email address."""


def track_parcel(order_number: int) -> None:
    """Find out where the parcel of an order is, and when it will arrive."""


def change_address(order_number: int, city: str) -> None:
    """Deliver an order to another city."""


TEAMS = {"billing": [refund_order, send_invoice], "shipping": [track_parcel, change_address]}
ROUTES = [
    {"name": "billing", "examples": ["I want a refund", "Send my invoice", "I was charged twice"]},
    {"name": "shipping", "examples": ["Where is my parcel?", "Change my delivery address"]},
]
TICKETS = [
    "I was charged twice for order 4417, please refund it.",
    "Where is my parcel? The order number is 90210.",
    "Please send me my invoice.",
    "What is the tallest mountain on Mars?",
]
SCHEMAS = {tool.__name__: as_tool(tool).parameters for tools in TEAMS.values() for tool in tools}

router = Router(ROUTES)
lookups = {team: ToolLookup(tools) for team, tools in TEAMS.items()}


class Case(BaseModel):
    team: str
    ticket: str


class Call(BaseModel):
    tool: str | None
    arguments: dict[str, Any] = {}


@agent
async def plan(ctx: Context, case: Case) -> Call:
    found = await ctx.run(
        lookups[case.team], ToolLookupInput(query=case.ticket, fill_arguments=True)
    )
    return Call(tool=found.tools[0].name if found.fits else None, arguments=found.arguments or {})


async def is_complete(ctx: Context, case: Case, call: Call) -> Validation | bool:
    if call.tool is None:
        return False
    task = ValidatorInput(value=call.arguments, schema=dict(SCHEMAS[call.tool]))
    return await ctx.run(Validator(), task)


checked_plan = Escalate(plan, check=is_complete)


@agent
async def triage(ctx: Context, ticket: str) -> str:
    team = (await ctx.run(router, ticket)).route
    if team is None:
        return "for a person: no team suits it"
    answer = await ctx.run(checked_plan, Case(team=team, ticket=ticket))
    if not answer.verified:
        return f"for a person in {team}: {answer.reasons[0]}"
    return f"{team}: {answer.value.tool} {answer.value.arguments}, by the {answer.rung} model"


@agent
async def inbox(ctx: Context, tickets: list[str]) -> list[str]:
    return await ctx.map(triage, tickets)  # the tickets share the engine's batches


if __name__ == "__main__":
    tickets = sys.argv[1:] or TICKETS
    with Orchestra() as orchestra:
        result = orchestra.run_sync(inbox, tickets)
    for ticket, decision in zip(tickets, result.output, strict=True):
        print(f"{ticket}\n  -> {decision}")
    print(result.steps, file=sys.stderr)
