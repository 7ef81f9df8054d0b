"""Chores that a tiny random model learns in seconds."""

import datetime
import random
from typing import Literal

from pydantic import BaseModel


class Lamp(BaseModel):
    colour: Literal["red", "blue"]
    blinks: Literal[True] | None = None


def lamps(count, seed=0):
    draw, rows = random.Random(seed), []
    for _ in range(count):
        colour, blinks = draw.choice(["red", "blue"]), draw.choice([True, None])
        text = f"{draw.randrange(10**5)} {'winking ' * bool(blinks)}{colour} lamp"
        rows.append({"text": text, "expected": {"colour": colour, "blinks": blinks}})
    return rows


class Buy(BaseModel):
    tool: Literal["buy"]
    goods: list[str]
    budget: float | None


class Meet(BaseModel):
    tool: Literal["meet"]
    day: datetime.date
    place: str
    online: bool


class Errand(BaseModel):
    call: Buy | Meet | None


def errands(count, seed=0):
    draw, rows = random.Random(seed), []
    for _ in range(count):
        goods = draw.sample(["milk", "rye bread", "tea", "soap", "figs"], draw.randint(1, 3))
        budget, place = draw.choice([None, draw.randrange(2, 99)]), draw.choice(["Oslo", "Le Mans"])
        day, online = datetime.date(2031, 3, draw.randint(1, 28)), draw.random() < 0.5
        text, call = draw.choice(
            [
                (
                    f"buy {' and '.join(goods)}" + (f" for ${budget}" if budget else ""),
                    {"tool": "buy", "goods": goods, "budget": budget},
                ),
                (
                    f"{'call' if online else 'visit'} {place} on {day:%d.%m.%Y}",
                    {"tool": "meet", "day": str(day), "place": place, "online": online},
                ),
                (f"thanks a lot {draw.randrange(999)}", None),
            ]
        )
        rows.append({"text": text, "expected": {"call": call}})
    return rows
