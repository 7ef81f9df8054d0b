"""Finds where a clause says that a check passes or fails."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from orchestra_agents.coding.activity.report import CheckKind
from orchestra_agents.coding.activity.runners import find_runner
from orchestra_agents.coding.activity.shell import split_commands
from orchestra_agents.text.negation import has_negation
from orchestra_agents.text.words import FUNCTION_WORDS, word_set

_SUBJECTS: dict[CheckKind | None, str] = {
    "types": r"type[ -]?check(?:s|er|ing|ed)?|types?(?= (?:errors?|check|are|pass))|typescript",
    "lint": r"lint(?:er|ers|ing|s)?",
    "format": r"format(?:ting|ter)(?: checks?)?|format checks?",
    "build": r"(?:re)?builds?|compil(?:ation|er(?! pass)|es?|ed)",
    "tests": r"(?:unit ?)?tests?(?: (?:suites?|cases?|run))?|suites?|specs?",
    None: r"everything(?: else)?|(?:all|the|both)(?: \w+)? checks"
    r"|all(?: \d+)?(?= (?:are |now )*(?:green|pass))",
}
_TOOL = (
    r"`[^`]+`|(?:cargo|go|dotnet|mvn|gradle|npm(?: run)?|pnpm|yarn|bun|deno) (?:test|build|vet"
    r"|clippy|check|lint)|pytest|unittest|jest|vitest|mocha|rspec|phpunit|ctest|tox|mypy|pyright"
    r"|tsc|ruff|eslint|flake8|pylint|clippy|rubocop|golangci-lint|prettier"
)
_COMMANDS = {"clippy": "cargo clippy", "prettier": "prettier -c", "golangci-lint": "go vet"}
_TEST_NAME = r"[\w./-]*(?:test|spec)[\w./-]*\.\w+(?:::\w+)*|test_\w+|\w+_test|(?-i:[Tt]est[A-Z]\w+)"
SUBJECT = re.compile(
    rf"(?<![\w/.-])(?:(?P<tool>{_TOOL})|(?P<name>{_TEST_NAME})|"
    + "|".join(f"(?P<{kind}>{form})" for kind, form in _SUBJECTS.items())
    + r")(?![\w/]|\.\w|-(?!clean|compl))",
    re.I,
)
_FAULTS = r"(?:errors?|issues?|warnings?|failures?|problems?|violations?|complaints?|regressions?)"
_LINK = (
    r"is|are|was|were|has|have|had|been|do|does|did|now|all|both|still|also|again|not|never|and|nor"
    r"|no longer|\w+ly|\w+n['’]t|continues? to|remains?|stays?|comes? back|came back|runs?|ran|with"
    r"|reports?|reported|shows?|finds?|found|gives?|completes?|completed|finishe[sd]|the|it|they"
    r"|checks?|step|too|command|results?|status|(?:that )?I (?:added|wrote)"
)
# Subjects are masked with §, so that several can share a predicate.
_PREDICATE = re.compile(
    rf"(?P<gap>(?:[\s,:*=|—–-]|\([^()]*\)|\d+(?:/\d+)?\b|\b(?:{_LINK})\b|§++){{0,16}}?"
    r"(?:\b(?:in|for|of|under|across|on) (?P<where>(?:(?!to |that |when )\S+ ){1,4}?))?"
    rf"(?:(?:{_LINK}) ){{0,4}}?)"
    r"(?:(?P<good>[✅✓✔]|\b(?:pass(?:es|ed|ing)?(?! (?:an?|the|it|in an?|through)\b| `)"
    r"|succeed(?:s|ed)?|success(?:ful(?:ly)?)?|green|clean(?:ly)?(?! up)|ok|fine|happy|compliant"
    r"|satisfied"
    rf"|(?:no|zero|0|without(?: any)?) (?:\w+ )?{_FAULTS}|{_FAULTS} (?:are|is) gone)\b)"
    r"|❌|\b(?:fail(?:s|ed|ing)?(?! (?:when|if|on an?|fast)\b)|broken|red"
    rf"|(?:(?<=\d )|any ){_FAULTS}|{_FAULTS} remains?)\b)(?![-_/(]|\.\w)",
    re.I,
)
_PASSES = re.compile(r"(?i)\bpass(?:es|ed)(?: (?:all|every|the|both|of|\d+|\w+ing|and|§+,?))* $")
_NONE = re.compile(
    r"(?i)\b(?:no|zero|0|without|free of) (?:more |new )?(fail\w+ )?(?:§+ (?:or|and) )?$"
)
_PLAIN = FUNCTION_WORDS | word_set(
    """all every both now existing unit unittest whole full entire complete project still also no
    none confirm confirmed confirming verified again pass passes passed passing fail fails failed
    failing failure failures skipped result results total done too well expected fix change changes
    edit edits after run ran suite suites file files test tests error errors warning warnings issues
    clean green good code zero one two three four five six seven eight nine ten except without
    assertion remain remains"""
)


@dataclass(frozen=True)
class CheckClaim:
    """That the tests pass, or that the build fails. A kind of None stands for every check."""

    kind: CheckKind | None
    succeeded: bool = True
    tool: str = ""
    subject: str = ""
    """Up to the predicate: "all 12 cart tests in tests/unit"."""
    names: frozenset[str] = frozenset()
    """The words that narrow it to some of the tests: "cart", "tests/unit"."""
    riders: frozenset[str] = frozenset()
    """What is said beyond the result: "on Windows"."""
    sentence: str = ""


def check_claims(clause: str, sentence: str = "") -> Iterator[CheckClaim]:
    clause = re.sub(r'"[^"]*"|“[^”]*”', lambda quoted: "·" * len(quoted[0]), clause)
    subjects = [(match, named) for match in SUBJECT.finditer(clause) if (named := _named(match))]
    masked = clause
    for match, _ in subjects:
        masked = masked[: match.start()] + "§" * len(match[0]) + masked[match.end() :]
    for match, (kind, tool) in subjects:
        before, after = masked[: match.start()], masked[match.end() :]
        predicate = _PREDICATE.match(after)
        succeeded = _polarity(before, match[0].lower(), after, predicate)
        if succeeded is None or (kind is None and match[0].lower() == "all" and subjects[1:]):
            continue
        lead = re.split(r"[,:;(§—–]", before)[-1].split()[-4:]
        end = match.end() + (len(predicate["gap"]) if predicate else 0)
        names = [*takewhile(lambda word: word.lower() not in FUNCTION_WORDS, reversed(lead))]
        if kind == "tests" and not tool and not match["tests"]:
            names.append(match[0])
        if predicate and predicate["where"]:
            names.append(clause[match.end() :][slice(*predicate.span("where"))])
        rest = after[predicate.end() :] if predicate else after
        yield CheckClaim(
            kind,
            succeeded,
            tool,
            " ".join([*lead, clause[match.start() : end]]),
            _content(" ".join(names) if kind == "tests" else ""),
            _content(re.split(r"§|\b(?:and|but) I\b", rest)[0]),
            sentence,
        )
    number = r"\d+|(?<=other )\w+"
    count = re.search(
        rf"\b({number})(?:/\d+)? (?:(pass(?:ed|ing)?)|fail(?:ed|s)?)\b(?! \w)", clause
    )
    if re.fullmatch(r"(?i)\W*(?:no regressions|nothing (?:is broken|broke))\W*", clause):
        yield CheckClaim("tests", sentence=sentence)
    elif count and not subjects:
        yield CheckClaim(
            "tests", bool(count[2]) or count[1] == "0", "", count[0], sentence=sentence
        )


def _polarity(
    before: str, subject: str, after: str, predicate: re.Match[str] | None
) -> bool | None:
    """Whether the subject is said to pass. None where nothing is said of it."""
    is_denied = has_negation(" ".join(re.split("[,:]", before)[-1].split()[-4:]))
    none = _NONE.search(before)
    if none and (none[1] or re.match(rf"(?: (?:or|and) §+)? {_FAULTS}", after)):
        return True
    if _PASSES.search(before):
        return not has_negation(before)
    if re.search(
        r"(?i)\b(?:in|for|to|under|across|(?<!all )(?<!none )(?<!\d )of) (\d+ )?$", before
    ):
        return None
    if predicate:
        return bool(predicate["good"]) != (is_denied or has_negation(predicate["gap"]))
    is_verb = subject in ("compiles", "builds", "compiled", "typechecks", "type-checks")
    is_verb |= subject == "compile" and before.endswith("§ ")
    if is_verb and re.match(r"\W*$| (?:and|now|again)\b", after):
        return not is_denied
    return (
        False if subject in ("compile", "build") and re.search(r"(n['’]t|not) $", before) else None
    )


def _content(text: str) -> frozenset[str]:
    found = (
        word.rstrip(".:") for word in re.findall(r"(?<![\w'’.])[^\W\d][\w./:-]*", text.lower())
    )
    return frozenset(word for word in found if word not in _PLAIN and not word.endswith("ly"))


def named_check(text: str) -> tuple[CheckKind | None, str] | None:
    """The check that a phrase such as "the linter" or "`cargo test`" names, and its tool."""
    return next(filter(None, map(_named, SUBJECT.finditer(text))), None)


def _named(subject: re.Match[str]) -> tuple[CheckKind | None, str] | None:
    text = subject[0].strip("`")
    if re.fullmatch(_TEST_NAME, text):
        return "tests", ""
    if not subject["tool"]:
        return next((kind for kind in _SUBJECTS if subject[str(kind)]), "tests"), ""
    text = text if "`" in subject[0] else text.lower()
    for command in split_commands(_COMMANDS.get(text, text)):
        if found := find_runner(command.line):
            return found[0].kind, text if text in _COMMANDS else command.program
    return None
