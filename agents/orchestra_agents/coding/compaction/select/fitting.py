"""Chooses how much of the ledger is written out."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from itertools import accumulate, takewhile
from typing import TypeVar

from orchestra_agents.coding.compaction.header import text as header
from orchestra_agents.coding.compaction.header.diffs import (
    Hunk,
    abridged,
    added_only,
    beginning,
    trimmed,
)
from orchestra_agents.coding.compaction.header.entries import (
    SHARED_BY,
    CheckRun,
    CommandRun,
    Instruction,
    Ledger,
    Quote,
)
from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.text.words import terms

T = TypeVar("T")

# The largest share of the room that each section may take. What is left goes to the steps.
_PLANS_SHARE = 0.8
_OWN_CODE_SHARE, _EDITS_SHARE, _AMPLE_EDITS_SHARE = 0.97, 0.5, 0.35
_FAILURES_SHARE = 0.15
_ENVIRONMENT_SHARE = 0.1
_ATTEMPTS_SHARE = 0.1
_CHECKS_SHARE = 0.08
_COMMANDS_SHARE = 0.16
NOTES_SHARE = 0.25
_FINDINGS_SHARE = 0.3
_READ_SHARE = 0.04

_TERSE_WIDTH = 100
_LABEL_TOKENS = 8
_MAX_CHARACTERS_PER_TOKEN = 10
_HEADING_TOKENS = 60
"""What a file's diff costs beyond its lines: the headings and the closing marker."""
_SCRIPT_LINES = 8
_OMITTED = Hunk(0, script="[... this and other edits are omitted]")


def essentials(ledger: Ledger, width: int = _TERSE_WIDTH) -> Ledger:
    """Reduces a ledger to the entries that are written whatever the budget.

    Quoted lines are clipped to about `width` characters, and commands and to-dos to twice that.
    """
    checks = [ledger.checks[index] for index in _leading(ledger.checks)]
    error = ledger.error
    if error and any(check.step == error.step and check.failures for check in checks):
        error = None
    return replace(
        ledger,
        instructions=[_stub(each) for each in ledger.instructions],
        checks=[_brief(check, width, 1) for check in checks],
        error=error
        and replace(error, tool=_clip(error.tool, width), line=_clip(error.line, width)),
        running=[replace(job, command=_clip(job.command, 2 * width)) for job in ledger.running],
        todos=[_clip(todo, 2 * width) for todo in ledger.todos],
        earlier_dead_ends=ledger.earlier_dead_ends + len(ledger.dead_ends),
        dead_ends=[],
        diffs={},
        read={},
        commands=[],
        environment=[],
        attempts=[],
        findings=[],
        intent=None,
        notes=[],
    )


def fit_ledger(ledger: Ledger, room: int, counter: TokenCounter, shown_steps: Set[int]) -> Ledger:
    """Reduces a ledger to its essentials plus up to `room` tokens of other entries.

    Entries for the `shown_steps` are skipped, since those steps are kept.
    """
    width = min(_TERSE_WIDTH + room // 20, 300)
    shown = essentials(ledger, width)
    budget = _TokenBudget(room, counter)
    budget.left -= budget.cost(header.write_header(shown))
    budget.left += budget.cost(header.write_header(essentials(ledger)))

    long = [each for each in reversed(ledger.instructions) if _stub(each) != each]
    whole = budget.take(long, header.instruction_text, _PLANS_SHARE)
    shown.instructions = [each if each in whole else _stub(each) for each in ledger.instructions]
    budget.room = max(budget.left, 0)
    shown.diffs = _fit_diffs(ledger, budget)
    shown.notes = budget.take(ledger.notes[::-1], header.note_line, NOTES_SHARE)[::-1]
    leading = _fit_failures(ledger.checks, budget, width)
    _fit_environment_and_attempts(ledger, shown, budget, width)
    shown.checks = _fit_checks(ledger.checks, leading, budget, width)
    if ledger.intent and ledger.intent.step not in shown_steps:
        shown.intent = next(iter(budget.take([ledger.intent], lambda quote: quote.text, 0.1)), None)
    _fit_commands(ledger, shown, budget, width, shown_steps)
    said = [*(note.text for note in shown.notes), shown.intent.text if shown.intent else ""]
    quotes = [quote for quote in ledger.findings if quote.step not in shown_steps]
    share = _FINDINGS_SHARE / 2 if shown.notes else _FINDINGS_SHARE
    shown.findings = _fit_findings(quotes, said, budget, share, ledger.through)
    unchanged = [read for read in ledger.read.items() if read[0] not in ledger.files]
    unchanged.sort(key=lambda read: -read[1])
    shown.read = dict(budget.take(unchanged, header.read_entry, _READ_SHARE)[::-1])
    return shown


class _TokenBudget:
    def __init__(self, room: int, counter: TokenCounter) -> None:
        self.room, self.left, self._counter = room, room, counter

    def cost(self, text: str) -> int:
        return self._counter.text(text) + 1

    def allowance(self, share: float) -> int:
        return min(self.left, int(share * self.room))

    def take(self, items: Iterable[T], text: Callable[[T], str], share: float) -> list[T]:
        """Takes, in order, each item that fits into this share of the room."""
        taken, floor = [], self.left - self.allowance(share)
        for item in items:
            if self.left - floor < _LABEL_TOKENS:
                break
            if self.left - (cost := self.cost(text(item))) >= floor:
                taken.append(item)
                self.left -= cost
        return taken


def _fit_diffs(ledger: Ledger, budget: _TokenBudget) -> dict[str, list[Hunk]]:
    """Chooses how much of each diff is shown.

    Added lines come first, latest first. Then come removed lines, context and new files.
    """
    hunks = [(path, hunk) for path, hunks in ledger.diffs.items() for hunk in hunks]
    # Of the commands that changed a file, the long ones hold its code, and the short ones tweak it.
    ranks = [(hunk.script.count("\n") < _SCRIPT_LINES, -hunk.step) for _, hunk in hunks]
    order = sorted(range(len(hunks)), key=ranks.__getitem__)
    chosen: dict[int, tuple[list[Hunk], int]] = {}
    named: set[str] = set()
    spent = 0

    def offer(form: Callable[[Hunk], list[Hunk]], share: float, is_upgrade: bool = True) -> None:
        nonlocal spent
        for index in order:
            path, hunk = hunks[index]
            left = budget.allowance(share) - spent
            if left < _LABEL_TOKENS:
                return
            forms = form(hunk) if is_upgrade or index not in chosen else []
            text = "\n".join(map(header.hunk_text, forms))
            before = chosen.get(index, ([], 0))[1]
            if not forms or len(text) > _MAX_CHARACTERS_PER_TOKEN * (left + before):
                continue
            label = 0 if path in named else budget.cost(header.diff_text(path, [_OMITTED]))
            if (cost := budget.cost(text)) - before + label <= left:
                chosen[index], spent = (forms, cost), spent + cost - before + label
                named.add(path)

    def edit(hunk: Hunk, context: int) -> list[Hunk]:
        """Returns the hunk's changes with context, or nothing for a new file or a script."""
        return trimmed(hunk, context) if any(line[0] != "+" for line in hunk.lines) else []

    def start(hunk: Hunk) -> list[Hunk]:
        """Returns as much of the start of the hunk's added code as fits."""
        left = budget.allowance(_OWN_CODE_SHARE) - spent - _HEADING_TOKENS
        for form in _own_code(hunk):
            sizes = accumulate(budget.cost(line) for line in form.lines)
            count = sum(1 for _ in takewhile(lambda size: size <= left, sizes))
            return [beginning(form, count)] if 2 < count < len(form.lines) else []
        return []

    offer(_own_code, _OWN_CODE_SHARE)
    offer(start, _OWN_CODE_SHARE, False)
    offer(lambda hunk: [abridged(each, "-") for each in edit(hunk, 1)], _EDITS_SHARE)
    offer(lambda hunk: [hunk] if hunk.script else [], _AMPLE_EDITS_SHARE)
    offer(lambda hunk: [_outline(each) for each in trimmed(hunk, 1)], _AMPLE_EDITS_SHARE, False)
    offer(lambda hunk: edit(hunk, 1), _AMPLE_EDITS_SHARE)
    offer(lambda hunk: [] if edit(hunk, 0) else [abridged(hunk, "+", 12)], _AMPLE_EDITS_SHARE)
    offer(lambda hunk: trimmed(hunk, 3), _AMPLE_EDITS_SHARE)
    offer(lambda hunk: edit(hunk, 12), _AMPLE_EDITS_SHARE / 2)
    budget.left -= spent
    diffs: dict[str, list[Hunk]] = {}
    for index, (path, hunk) in enumerate(hunks):
        if index in chosen:
            diffs.setdefault(path, []).extend(chosen[index][0])
        elif path in named and not any(h.script == _OMITTED.script for h in diffs.get(path, ())):
            diffs.setdefault(path, []).append(replace(_OMITTED, step=hunk.step))
    return diffs


def own_code_tokens(ledger: Ledger, counter: TokenCounter) -> int:
    """Estimates the tokens that the agent's added lines take in the header."""
    forms = (_own_code(hunk) for hunks in ledger.diffs.values() for hunk in hunks)
    texts = (header.hunk_text(form) for found in forms for form in found)
    return sum(counter.text(text) + _HEADING_TOKENS // 2 for text in texts)


def _own_code(hunk: Hunk) -> list[Hunk]:
    """Reduces a hunk to the lines that the agent wrote.

    For a new file, only the lines that later edits added count. A script has none.
    """
    if any(line[0] != "+" for line in hunk.lines):
        return [added_only(hunk)]
    return [abridged(hunk, "+", 0)] if hunk.reworked else []


def _outline(hunk: Hunk) -> Hunk:
    first, *rest = hunk.script.split("\n")
    return replace(hunk, script=f"{first}\n[...]") if rest else abridged(hunk, "+-")


def _leading(checks: Sequence[CheckRun]) -> list[int]:
    """Returns the indexes of the latest run of each kind, and of the latest run that failed."""
    latest = {check.kind: index for index, check in enumerate(checks)}
    failed = [index for index, check in enumerate(checks) if check.passed is False]
    return sorted({*latest.values(), *failed[-1:]})


def _fit_failures(
    checks: Sequence[CheckRun], budget: _TokenBudget, width: int
) -> dict[int, CheckRun]:
    """Returns the latest runs and the latest failed run by index, with as many failures as fit."""
    leading = {index: _brief(checks[index], width, None) for index in _leading(checks)}
    offers = [(i, failure) for i in reversed(leading) for failure in leading[i].failures[1:]]
    taken = budget.take(offers, lambda offer: f'- "{offer[1]}"', _FAILURES_SHARE)
    return {
        i: replace(check, failures=(*check.failures[:1], *(f for at, f in taken if at == i)))
        for i, check in leading.items()
    }


def _fit_environment_and_attempts(
    ledger: Ledger, shown: Ledger, budget: _TokenBudget, width: int
) -> None:
    """Adds the environment facts and reverted attempts to `shown`, the latest that fit."""
    facts = [
        replace(fact, command=_clip(fact.command, width // 2), text=_clip(fact.text, width))
        for fact in reversed(ledger.environment)
    ]
    shown.environment = budget.take(facts, header.fact_line, _ENVIRONMENT_SHARE)[::-1]
    attempts = [
        replace(each, code=_clip(each.code, width), showed=_clip(each.showed, width))
        for each in reversed(ledger.attempts)
    ]
    shown.attempts = budget.take(attempts, header.attempt_line, _ATTEMPTS_SHARE)[::-1]


def _fit_checks(
    checks: Sequence[CheckRun], leading: dict[int, CheckRun], budget: _TokenBudget, width: int
) -> list[CheckRun]:
    """Returns the `leading` runs, plus as many runs of other scopes as fit."""
    others = [index for index in reversed(range(len(checks))) if index not in leading]
    offers = [(index, _brief(checks[index], width, 1)) for index in others]
    taken = budget.take(offers, lambda offer: header.check_text(offer[1]), _CHECKS_SHARE)
    return [check for _, check in sorted((leading | dict(taken)).items())]


def _fit_commands(
    ledger: Ledger, shown: Ledger, budget: _TokenBudget, width: int, shown_steps: Set[int]
) -> None:
    replaced = {run.replaces for run in ledger.commands}
    settled = {run.step for run in ledger.commands} | {check.step for check in shown.checks}

    def worth(run: CommandRun) -> float:
        worth = 1.0 + math.log(run.times) + (run.has_failed and bool(run.output))
        worth += 2 * (bool(run.replaces) or run.step in replaced)
        return worth * (1 + run.step / max(ledger.through, 1)) / (1 + ("[...]" in run.command))

    ends = [
        replace(end, subject=_clip(end.subject, width))
        for end in sorted(ledger.dead_ends, key=lambda end: (end.verdict == "failed", -end.step))
        if end.verdict != "failed" or end.step not in settled
    ]
    shown.dead_ends = budget.take(ends, header.dead_end_line, _COMMANDS_SHARE / 2)
    shown.earlier_dead_ends = ledger.earlier_dead_ends + len(ends) - len(shown.dead_ends)
    checked = {each.step for each in (*shown.checks, shown.error) if each}
    checked |= {fact.step for fact in shown.environment if fact.command != "pytest"}
    causes = {f.partition(SHARED_BY)[0][-60:] for check in shown.checks for f in check.failures}
    runs: dict[object, CommandRun] = {}
    for run in sorted(ledger.commands, key=worth, reverse=True):
        if (
            run.step not in shown_steps
            and run.step not in checked
            and run.output[-60:] not in causes
        ):
            brief = replace(run, command=_clip(run.command, width), output=_clip(run.output, width))
            runs.setdefault(run.output[-60:] if run.has_failed else run, brief)
    shown.commands = budget.take(runs.values(), header.command_line, _COMMANDS_SHARE)


def _fit_findings(
    quotes: Sequence[Quote], said: Iterable[str], budget: _TokenBudget, share: float, now: int
) -> list[Quote]:
    """Picks sentences greedily by score, discounted by the terms that are already covered."""
    used = {term for text in said for term in terms(text)}
    worths = [
        q.score
        * (1 + q.step / max(now, 1) + 3 / (3 + max(now - q.step, 0)))
        * min(1, len(q.text) / 70)
        for q in quotes
    ]
    heap = [(-worth, index) for index, worth in enumerate(worths) if worth]
    heapq.heapify(heap)
    chosen: set[int] = set()
    floor = budget.left - budget.allowance(share)
    while heap and budget.left - floor > 2 * _LABEL_TOKENS:
        _, index = heapq.heappop(heap)
        quote = quotes[index]
        own = set(terms(quote.text))
        novelty = len(own - used) / max(len(own), 1)
        worth = worths[index] * novelty**0.5
        if novelty < 0.25:
            continue
        if heap and worth < -heap[0][0]:
            heapq.heappush(heap, (-worth, index))
            continue
        cost = _LABEL_TOKENS + budget.cost(quote.text)
        if budget.left - cost >= floor:
            budget.left -= cost
            chosen.add(index)
            used |= own
    return [quotes[index] for index in sorted(chosen)]


def _brief(check: CheckRun, width: int, failures: int | None) -> CheckRun:
    return replace(
        check,
        command=_clip(check.command, 2 * width),
        summary=_clip(check.summary, width),
        failures=tuple(
            "".join(_clip(part, 2 * width) for part in failure.partition(SHARED_BY))
            for failure in check.failures[:failures]
        ),
    )


def _stub(instruction: Instruction) -> Instruction:
    """Shortens a long plan or skill to its opening. The person's own words are never cut."""
    if instruction.kind not in ("plan", "skill") or len(instruction.text) < 2 * _TERSE_WIDTH:
        return instruction
    opening = instruction.text[:_TERSE_WIDTH]
    return replace(instruction, text=f"{opening}\n[... see step {instruction.step}]")


def _clip(text: str, width: int) -> str:
    return text if len(text) <= width + 5 else f"{text[:width]}[...]"
