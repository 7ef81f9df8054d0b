"""Builds claims that a check passes or fails from what the skill read in a sentence."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from orchestra_agents.coding.activity.report import CheckKind
from orchestra_agents.coding.activity.runners import find_runner
from orchestra_agents.coding.activity.shell import split_commands
from orchestra_agents.coding.claims.form import KINDS
from orchestra_agents.coding.claims.statements import Statement
from orchestra_agents.text.numbers import find_numbers
from orchestra_agents.text.words import FUNCTION_WORDS

_COMMANDS = {"clippy": "cargo clippy", "prettier": "prettier -c", "golangci-lint": "go vet"}
"""Maps each tool that is not recognised by its bare name to a command of the same kind."""
_TEST_ID = re.compile(
    r"[\w./-]*(?:test|spec)[\w./-]*\.\w+(?:::\w+)*|\btest_\w+|\b\w+_test\b|\b[Tt]est[A-Z]\w+"
)


@dataclass(frozen=True)
class ClaimedTests:
    """The tests that a claim refers to, by count or by name."""

    count: int | None = None
    names: frozenset[str] = frozenset()
    """Names of tests, files, topics or settings: "test_vat", "tests/unit", "cart", "windows"."""


@dataclass(frozen=True)
class CheckClaim:
    """A claim that a check passes or fails. A `kind` of None stands for every check."""

    kind: CheckKind | None
    succeeded: bool = True
    tool: str = ""
    scope: frozenset[str] = frozenset()
    """The sentence's options, of which those in `form.SCOPES` qualify the claim."""
    passing: ClaimedTests = ClaimedTests()
    failing: ClaimedTests = ClaimedTests()

    @property
    def is_on_all(self) -> bool:
        return bool(self.scope & {"all", "whole suite"})


def check_claims(statement: Statement) -> Iterator[CheckClaim]:
    scope = set(statement.options)
    if statement.says("skipped tests"):  # "These pass, but I did not run the whole suite."
        scope.discard("whole suite")
    if statement.says("tests fail"):
        scope.add("except")
    tools, failing = named_tools(statement.sentence.text), _selection(statement.texts("failing"))
    passing = _selection([*statement.texts("passing"), *_unplaced_tests(statement)])
    for name, kind in KINDS.items():
        meant = [each for each in tools if kind in (each[0], None)] or [(kind, "")]
        for succeeded, result in (True, "pass"), (False, "fail"):
            for own, tool in meant if statement.says(f"{name} {result}") else ():
                tests = (passing, failing) if own in ("tests", None) else ()
                yield CheckClaim(own, succeeded, tool, frozenset(scope), *tests)


def named_tools(text: str) -> list[tuple[CheckKind | None, str]]:
    """Returns the runners that a text names, each with its kind of check."""
    found: list[tuple[CheckKind | None, str]] = []
    quoted = re.findall(r"`([^`]+)`", text)
    bare = re.findall(r"[\w./-]*\w", re.sub(r"`[^`]*`", " ", text).lower())
    for phrase in [*quoted, *bare, *map(" ".join, pairwise(bare))]:
        for command in split_commands(_COMMANDS.get(phrase, phrase)):
            runner, _ = find_runner(command.line) or (None, "")
            if not runner or _TEST_ID.fullmatch(command.program):
                continue
            # Outside backticks, "make tests pass" names no command.
            if phrase in quoted or not (runner.is_task or runner.kind == "build"):
                found.append((runner.kind, phrase if phrase in _COMMANDS else command.program))
    return [*dict.fromkeys(found)]


def _selection(phrases: list[str]) -> ClaimedTests:
    counts, names = [], set[str]()
    for phrase in phrases:
        numbers = find_numbers(phrase)
        if numbers and numbers[0].start == 0 and not phrase[numbers[0].end :][:1].isalnum():
            counts.append(int(numbers[0].value or 0))
            phrase = re.sub(r"^/\d+", "", phrase[numbers[0].end :])
        names.update(re.findall(r"\w(?:[\w./:-]*\w)?", phrase.lower()))
    return ClaimedTests(next(filter(None, counts), None), frozenset(names - FUNCTION_WORDS))


def _unplaced_tests(statement: Statement) -> list[str]:
    """Returns the test ids in the sentence that the skill did not point at.

    They narrow the claim all the same. A sentence that says that tests fail gives none.
    """
    if statement.says("tests fail"):
        return []
    pointed = " ".join(text for slot in statement.phrases for text in statement.texts(slot))
    return [name for name in _TEST_ID.findall(statement.sentence.text) if name not in pointed]
