"""A support service that routes, extracts, waits for a refund's approval, and streams its reply.

    orchestra serve examples/support_service.py:app

Talk to the model "support" with any OpenAI client, and name the conversation in the header
x-session-id. Decide refunds with `orchestra approvals`. The server may be killed at any point.
SUPPORT_DATABASE names a Postgres URL for the runs, in place of the default SQLite file.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, Field

from orchestra import Context, DeniedError, Extractor, ModelAgent, Orchestra, Router, agent
from orchestra.tools import as_tool


@dataclass
class Shop:
    """Stands in for a database and a payment provider. No model sees it."""

    payments: Path
    orders: dict[int, float] = field(default_factory=lambda: {4417: 89.0, 90210: 240.0})


def order_total(ctx: Context, order: int) -> float | None:
    """What was paid for an order."""
    return ctx.deps.orders.get(order)


def refund(ctx: Context, order: int, amount: float) -> str:
    """Pay an amount back."""
    with ctx.deps.payments.open("a") as payments:
        print(order, amount, file=payments)
    return f"We have refunded ${amount:.2f} for order {order}."


class RefundRequest(BaseModel):
    order_number: int | None = Field(description="The number of the order")


router = Router(
    [
        {"name": "refund", "examples": ["I want a refund", "Give me my money back for order 12"]},
        {"name": "chat", "examples": ["Hello", "Thank you", "What are your opening hours?"]},
    ]
)
extractor = Extractor(RefundRequest)
approved_refund = as_tool(refund, approval=True)
assistant = ModelAgent("assistant", "You work for a shop. Answer in one short sentence.")


@agent
async def support(ctx: Context, message: str) -> None:
    """Answers a customer, and refunds an order once a person has approved that."""
    if (await ctx.run(router, message)).route == "refund":
        # What was done is said by code, so that no model can promise what did not happen.
        await ctx.emit(await handle_refund(ctx, message))
    else:
        await ctx.run(assistant, message, stream=True)


async def handle_refund(ctx: Context, message: str) -> str:
    request = (await ctx.run(extractor, message)).value
    order = request and request.order_number
    total = order and await ctx.call(order_total, order)
    if not total:
        return "I could not find that order. Please ask for the refund again, with its number."
    await ctx.emit(f"I have found order {order}. ")
    try:
        return await ctx.call(approved_refund, order=order, amount=total)
    except DeniedError as denial:
        return f"We cannot refund it. {denial.reason}"


app = Orchestra(
    agents=[support],
    durable=os.environ.get("SUPPORT_DATABASE", True),
    deps=Shop(Path("refunds.txt")),
)
