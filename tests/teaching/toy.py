"""A chore that a tiny random model learns in seconds: a lamp's colour, and whether it blinks."""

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
