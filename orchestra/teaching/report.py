"""What teaching achieved, on the rows that were set aside."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from orchestra.teaching.threshold import Graded, answers_needed, choose_threshold
from orchestra_agents.skills.binomial import highest_rate, lowest_rate

_HEADINGS = {
    "pointed at": "Pointed at in the text",
    "chosen": "Chosen from options",
    "constant": "The same in every example, and so in every answer",
}
OTHER_RATES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)


class Trial(BaseModel):
    """The scores of one way of doing the chore."""

    rows: int
    right: float
    seconds: float
    """The median time of a request that runs alone."""
    cost: float
    """US dollars a request."""


class TeachingReport(BaseModel):
    trained_rows: int
    training_seconds: float
    """The time of this run alone, which may have resumed an earlier one."""
    fields: dict[str, str]
    """How each field is filled, by its path: pointed at, chosen, written or constant."""
    written: dict[str, str]
    """Why each written field needs the causal model."""
    taught: Trial
    deep: Trial | None
    error_rate: float
    confidence: float
    threshold: float | None
    answered: int
    wrong: int
    """The number of wrong answers among the answered."""
    advice: list[str]

    @property
    def share_answered(self) -> float:
        return self.answered / self.taught.rows

    def __str__(self) -> str:
        trials = {"Taught": self.taught, "Deep model": self.deep}
        lines = [
            f"Trained on {self.trained_rows:,} examples. This run spent "
            f"{self.training_seconds / 60:.1f} min on that.",
            "",
            *self._ways(),
            "",
            f"{'':<12}{'rows':>6}{'right':>8}{'a request':>12}{'cost of 1,000':>15}",
            *(
                f"{name:<12}{t.rows:>6}{t.right:>8.0%}{t.seconds * 1000:>9,.0f} ms"
                f"{f'${1000 * t.cost:,.2f}':>15}"
                for name, t in trials.items()
                if t
            ),
            "",
        ]
        if self.answered:
            low, high = (f(self.wrong, self.answered, 0.025) for f in (lowest_rate, highest_rate))
            lines += [
                f"It answers {self.share_answered:.0%} of such inputs, and calls the rest unsure.",
                f"It got {self.wrong} of those {self.answered} answers wrong: "
                f"{self.wrong / self.answered:.1%} (95% interval {low:.1%} to {high:.1%}).",
                f"With {self.confidence:.0%} confidence its error rate is at most "
                f"{100 * self.error_rate:g}%, on inputs like the examples and on no others.",
            ]
        return "\n".join(lines + self.advice)

    def _ways(self) -> Iterator[str]:
        for way, heading in _HEADINGS.items():
            if names := [name for name, own in self.fields.items() if own == way]:
                yield textwrap.fill(f"{heading}: {', '.join(names)}.", 100, subsequent_indent="  ")
        for name, reason in self.written.items():
            yield f"Written by the causal model, which is slower: {name}, because {reason}."


def advise(
    graded: Sequence[Graded], total: int, commonest: float, error_rate: float, risk: float
) -> list[str]:
    """Returns advice for the report, if the skill gained nothing or has no threshold.

    `total` counts all the examples, of which `graded` were held out. `commonest` is the share of
    the held-out ones that have the most common answer.
    """
    advice = []
    right = sum(each.is_right for each in graded) / len(graded)
    if right <= commonest < 1:
        advice.append(
            f"Teaching gained nothing: {right:.0%} right, and always giving the commonest "
            f"answer would be {commonest:.0%}. Check that the "
            "examples agree with each other, and that each answer can be read from its text."
        )
    if choose_threshold(graded, error_rate, risk) is not None:
        return advice
    advice.append(f"No error rate of {100 * error_rate:g}% could be shown, so it is always unsure.")
    surest = sorted(graded, reverse=True)[: math.ceil(len(graded) / 2)]
    observed = sum(not each.is_right for each in surest) / len(surest)
    if needed := answers_needed(observed, error_rate, risk):
        more = max(math.ceil(total * needed / len(surest)) - total, total // 10)
        advice.append(f"Its surer half is {observed:.1%} wrong. Add about {more:,} examples.")
    else:
        advice.append(
            f"Its surer half is {observed:.1%} wrong, so it has more to learn. Try {total:,} more "
            "examples, and look for wrong ones."
        )
    looser = (r for r in OTHER_RATES if r > error_rate and choose_threshold(graded, r, risk))
    if rate := next(looser, None):
        advice.append(f"An error rate of {rate:g} can be shown now, without training again.")
    return advice
