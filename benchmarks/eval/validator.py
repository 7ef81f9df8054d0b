"""The validator on SummEdits, WiCE and JSONSchemaBench.

Thresholds were fitted on SummEdits' even documents in sorted order, and on WiCE's even rows.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.eval.frame import Bench, Row, Score, by_rung, interval
from orchestra import Validator
from orchestra_agents.text.grounding import Source
from orchestra_agents.validator import Validation, ValidatorInput

PUBLISHED = {  # QAFactEval and ChatGPT, on the full sets
    "scitldr": (0.675, 0.756),
    "qmsumm": (0.624, 0.692),
    "sales-call": (0.684, 0.794),
    "sales-email": (0.636, 0.655),
}
SCHEMA_FILES = ("glaive", "github-easy", "github-medium")


@dataclass(frozen=True)
class Case:
    domain: str
    claim: str
    source: str
    is_faithful: bool
    is_held_out: bool
    passes_grounding: bool = False
    answer: Validation = None  # type: ignore[assignment]

    @property
    def is_right(self) -> bool:
        return (self.answer.score >= 0.5) == self.is_faithful


async def evaluate(bench: Bench) -> list[Row]:
    rows, summedits = [], []
    for domain, (qa_fact_eval, chat_gpt) in PUBLISHED.items():
        chosen = sample(bench, summedits_cases(bench, domain))
        cases, seconds = await judge(bench, Validator(), chosen)
        summedits += cases
        row = accuracy_row(f"Validator, SummEdits {domain}", cases, seconds, bench)
        published = {"QAFactEval": qa_fact_eval, "ChatGPT": chat_gpt}
        rows.append(replace(row, baselines={**row.baselines, **published}))
    wice, seconds = await judge(bench, Validator(), sample(bench, wice_cases(bench)))
    wice_row = accuracy_row("Validator, WiCE", wice, seconds, bench)
    if bench.latency_only:
        return [*rows, wice_row, await schemas_row(bench)]
    mean = accuracy_row("Validator, SummEdits, mean of four", summedits, [], bench)
    return [
        *rows,
        replace(mean, target="0.70"),
        verdicts_row("Validator, SummEdits", summedits),
        *await reads_rows(bench, summedits),
        wice_row,
        verdicts_row("Validator, WiCE", wice),
        await schemas_row(bench),
    ]


def sample(bench: Bench, cases: list[Case]) -> list[Case]:
    """Every case; or under a limit, held-out ones only, and as many of each label."""
    held_out = [case for case in cases if case.is_held_out]
    if bench.limit is None:
        return cases
    if bench.latency_only:
        return bench.sample(held_out)
    half = replace(bench, limit=math.ceil(bench.limit / 2))
    return [
        case
        for label in (True, False)
        for case in half.sample([case for case in held_out if case.is_faithful == label])
    ]


def summedits_cases(bench: Bench, domain: str) -> list[Case]:
    rows = bench.read(f"validator/summedits-{domain}.jsonl")
    held_out = set(sorted({row["document"] for row in rows})[1::2])
    return [
        Case(domain, row["summary"], row["document"], row["faithful"], row["document"] in held_out)
        for row in rows
    ]


def wice_cases(bench: Bench) -> list[Case]:
    return [
        Case(
            "wice", row["claim"], "\n".join(row["evidence_sentences"]), row["faithful"], i % 2 == 1
        )
        for i, row in enumerate(bench.read("validator/wice.jsonl"))
    ]


async def judge(
    bench: Bench, validator: Validator, cases: Sequence[Case]
) -> tuple[list[Case], list[float]]:
    inputs = [ValidatorInput(claim=case.claim, source=case.source) for case in cases]
    answers, seconds = await bench.run(validator, inputs, f"validator, {cases[0].domain}")
    judged = [
        replace(case, answer=answer, passes_grounding=is_grounded(case))
        for case, answer in zip(cases, answers, strict=True)
    ]
    return judged, seconds


def is_grounded(case: Case) -> bool:
    return not any(mention.is_certain for mention in Source(case.source).ungrounded(case.claim))


def balanced_accuracy(
    cases: Sequence[Case], is_right: Callable[[Case], bool] = lambda case: case.is_right
) -> float:
    """The mean over domains and labels of the share that is right."""
    cells: dict[tuple[str, bool], list[bool]] = {}
    for case in cases:
        cells.setdefault((case.domain, case.is_faithful), []).append(is_right(case))
    return float(np.mean([sum(cell) / len(cell) for cell in cells.values()]))


def over_documents(cases: Sequence[Case], statistic: Callable[[list[Case]], Any]) -> Score:
    return interval(cases, statistic, groups=[case.source for case in cases])


def accuracy_row(task: str, cases: list[Case], seconds: list[float], bench: Bench) -> Row:
    held_out = [case for case in cases if case.is_held_out]
    if bench.latency_only or not held_out:
        return Row(task=task, metric="balanced accuracy", seconds=seconds)
    exact = balanced_accuracy(held_out, lambda case: case.passes_grounding == case.is_faithful)
    whole = {"with the tuning rows": balanced_accuracy(cases)} if bench.limit is None else {}
    return Row(
        task=task,
        metric="balanced accuracy",
        score=over_documents(held_out, balanced_accuracy),
        baselines={**whole, "grounding alone": exact},
        rungs=by_rung([c.answer.rung for c in held_out], [c.is_right for c in held_out]),
        seconds=seconds,
    )


def verdicts_row(task: str, cases: list[Case]) -> Row:
    def share(verdict: str, among: Sequence[Case]) -> float:
        return sum(case.answer.verdict == verdict for case in among) / max(1, len(among))

    held_out = [case for case in cases if case.is_held_out]
    faithful = [case for case in held_out if case.is_faithful]
    unfaithful = [case for case in held_out if not case.is_faithful]
    return Row(
        task=task,
        metric="false passes",
        score=over_documents(unfaithful, lambda some: share("pass", some)) if unfaithful else None,
        baselines={
            "true passes": share("pass", faithful),
            "false fails": share("fail", faithful),
            "unknown": share("unknown", held_out),
        },
    )


async def reads_rows(bench: Bench, cases: list[Case]) -> list[Row]:
    """What the fast model makes of the claims that the encoder left unknown."""
    unknown = [case for case in cases if case.is_held_out and case.answer.verdict == "unknown"]
    if not unknown or bench.orchestra.model() is None:
        return []
    read, seconds = await judge(bench, Validator(reads=True), unknown)
    pooled = [[replace(case, domain="") for case in some] for some in (read, unknown)]
    return [
        Row(
            task="Validator, SummEdits left unknown, `reads=True`",
            metric="balanced accuracy",
            score=over_documents(pooled[0], balanced_accuracy),
            baselines={"the encoder's score": balanced_accuracy(pooled[1])},
            rungs=by_rung([c.answer.rung for c in read], [c.is_right for c in read]),
            seconds=seconds,
        )
    ]


async def schemas_row(bench: Bench) -> Row:
    rows = [row for name in SCHEMA_FILES for row in bench.read(f"validator/schemas-{name}.jsonl")]
    pairs = [(row, instance) for row in rows for instance in row["instances"]]
    if bench.latency_only:  # all of them take only seconds
        pairs = bench.sample(pairs)
    inputs = [ValidatorInput(value=each["data"], schema=row["schema"]) for row, each in pairs]
    answers, seconds = await bench.run(Validator(), inputs, "validator, schemas")
    agreement = []
    for (row, instance), answer in zip(pairs, answers, strict=True):
        agreement.append(answer.verdict == ("pass" if instance["valid"] else "fail"))
        if not agreement[-1]:
            reasons = [reason.message for reason in answer.reasons]
            print(f"{row['id']}: {answer.verdict}, unlike its label. {reasons}", file=sys.stderr)
    return Row(
        task="Validator, JSONSchemaBench",
        metric="agreement",
        score=interval(agreement, groups=[row["id"] for row, _ in pairs]),
        rungs=by_rung([answer.rung for answer in answers], agreement),
        seconds=seconds,
    )
