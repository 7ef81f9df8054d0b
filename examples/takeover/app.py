"""An app that asks OpenAI to sort made-up support tickets. It knows nothing of Orchestra.

python examples/takeover/app.py COUNT
"""

import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from openai import OpenAI
from pydantic import BaseModel

OPENINGS = ["", "Hi, ", "Hello, ", "Please help: ", "Sorry, but ", "Good morning, "]
PROBLEMS = [
    "you charged me twice for the {}",
    "I want a refund for the {}",
    "the invoice for my {} is wrong",
    "my {} has not arrived",
    "the {} came in a crushed box",
    "the courier lost my {}",
    "I forgot my password and want to order a {}",
    "I cannot log in to review the {}",
    "my username was refused when I ordered a {}",
]
THINGS = ["lamp", "kettle", "desk", "chair", "tent", "radio", "rug", "clock", "mirror", "bike"]
ENDINGS = [".", "!", ". Thanks.", ". What now?", ". Can you check?"]

client = OpenAI()  # it reads OPENAI_BASE_URL and OPENAI_API_KEY


class Sorted(BaseModel):
    team: Literal["billing", "shipping", "account"]


def invent_ticket() -> str:
    problem = random.choice(PROBLEMS).format(random.choice(THINGS))
    return random.choice(OPENINGS) + problem + random.choice(ENDINGS)


def sort(ticket: str) -> str:
    """Sorts a ticket, and returns who answered."""
    reply = client.chat.completions.with_raw_response.parse(
        model="gpt-4o",
        messages=[
            {"role": "system", "content": "Which team should handle this ticket?"},
            {"role": "user", "content": ticket},
        ],
        response_format=Sorted,
    )
    assert reply.parse().choices[0].message.parsed
    return reply.headers.get("x-orchestra-source", "upstream")


if __name__ == "__main__":
    tickets = [invent_ticket() for _ in range(int(sys.argv[1]))]
    with ThreadPoolExecutor(4) as pool:
        sources = Counter(pool.map(sort, tickets))
    print(
        f"Sorted {len(tickets)} tickets: {sources['upstream']} upstream, {sources['local']} local."
    )
