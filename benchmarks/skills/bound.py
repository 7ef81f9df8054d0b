"""How often the threshold breaks its promise, and how much it answers, on simulated skills.

    python -m benchmarks.skills.bound

A skill's confidence is uniform. Its chance of an error at the rank u, from 0 for the surest to 1,
is floor + rise * u ** power, so the true error rate above any threshold is known.
"""

import numpy as np

from benchmarks.engine.bench import print_table
from orchestra.teaching.threshold import Graded, choose_threshold

RATE, RISK, TEACHINGS = 0.05, 0.05, 4000
SKILLS = {
    "always just over the rate": (0.051, 0, 1),
    "crosses the rate slowly": (0.04, 0.04, 1),
    "weak": (0.005, 0.7, 3),
    "strong, with 2% of labels wrong": (0.02, 0.5, 6),
    "strong": (0, 0.5, 6),
}


def simulate(rows: int, floor: float, rise: float, power: int) -> str:
    draw, broken, answered = np.random.default_rng(0), 0, 0.0
    for _ in range(TEACHINGS):
        ranks = draw.random(rows)
        is_right = draw.random(rows) > floor + rise * ranks**power
        graded = [*map(Graded, (1 - ranks).tolist(), is_right.tolist())]
        if (threshold := choose_threshold(graded, RATE, RISK)) is not None:
            answered += (share := 1 - threshold)
            broken += floor + rise * share**power / (power + 1) > RATE
    return f"{broken / TEACHINGS:.3f}; {answered / TEACHINGS:.2f}"


if __name__ == "__main__":
    sizes = (70, 200, 550)
    rows = [[name, *(simulate(size, *shape) for size in sizes)] for name, shape in SKILLS.items()]
    header = ["Skill", *(f"{size} rows set aside" for size in sizes)]
    print_table("Teachings that break the promise; the share answered", header, rows)
