"""Checks a claim that something was changed against the edits."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from orchestra_agents.coding.activity.changes import Change
from orchestra_agents.coding.activity.report import CheckKind
from orchestra_agents.coding.activity.state import covers
from orchestra_agents.coding.claims.checks import CheckClaim, named_tools
from orchestra_agents.coding.claims.history import (
    Finding,
    History,
    changed_lines,
    cite,
    is_comment,
    is_comment_only,
)
from orchestra_agents.coding.claims.outcomes import judge_check, runs_of
from orchestra_agents.coding.claims.statements import Statement
from orchestra_agents.text.grounding import Mention, identifiers, paths
from orchestra_agents.text.negation import has_negation
from orchestra_agents.text.numbers import find_numbers
from orchestra_agents.text.words import terms

_CODE_PATTERNS = {
    # Maps words for what was added to a pattern that such code matches in any language.
    r"\btests?\b|\bspecs?\b": r"(?i)\b(?:def|fn|func|void) test|\b(?:it|test)\("
    r"|#\[\S*test|@Test|assert|expect\(|t\.Run",
    r"validation|\bchecks?\b|guard": r"(?i)\b(?:if|unless|raise|throw|assert|guard)\b"
    r"|require|valid|\?[.?]",
    r"(?:error|exception) handling": r"\b(?:except|catch|rescue|raise|throw|err|Err)\b",
    r"logging": r"(?i)log|print|tracing",
    r"type (?:hints|annotations)": r"->|\w: \w",
}
_OPERATORS = {
    " * ": "multiply",
    " / ": "divide",
    " < ": "less",
    "raise ": "reject",
    "throw ": "reject",
}
_PROSE = re.compile(r"(?i)comment|docstring|\bdocs?\b|documentation|readme|changelog|typo|\bnote")
_DOCUMENT = re.compile(r"(?i)(?:the |a |an )?(?:(readme|changelog)(?: entry)?|docs|documentation)")
_UNIVERSAL_WORDS = re.compile(r"(?i)\b(?:everywhere|always|never|all|every|any)\b")
_CHECKS: dict[CheckKind, str] = {
    "types": r"\btyp(?:e|ing)[ -]?(?:check|error)",
    "lint": r"\blint",
    "build": r"\bbuild|\bcompil",
    "tests": r"\btests?\b|\bspecs?\b|\btest_",
}
"""A fix that names one of these is judged by that check's result."""
_TEST_FILE = re.compile(r"(?i)test|spec")
_VAGUE = set(
    terms("bug issue problem fix fail failure error test code now new function file only change")
    + terms("add remove update rename replace call edit")
)


def judge_edits(history: History, statement: Statement) -> Iterator[Finding]:
    changed = "reverted" if statement.says("reverted") else "changed"
    verbs = {"added": "added", "removed": "deleted", "changed": changed, "fixed": "fixed"}
    for slot, verb in verbs.items():
        for target in statement.texts(slot):
            yield from _judge_edit(history, verb, target)
    for predicate in statement.texts("behaviour"):
        yield _judge_behaviour(history, statement.sentence.text, predicate)
    for target in statement.texts("untouched"):
        yield from _judge_untouched(history, target)
    if statement.says("changed nothing"):
        yield from _judge_untouched(history, "")
    if statement.says("only") and (named := _files(history, statement.sentence.text)):
        for path in _net_changes(history):
            if not any(_is_same(path, each.text) for each in named):
                yield Finding("fail", f"{path} was changed too.", is_sure=False)


def _files(history: History, text: str) -> list[Mention]:
    return [p for p in paths(text) if p.is_certain and _is_file(history, p.text, text)]


def _net_changes(history: History) -> list[str]:
    """Returns the changed files, except those that were restored, or created and then removed."""
    return [
        path
        for path, state in history.files.items()
        if state.kind != "reverted"
        if not (state.kind == "deleted" and state.changes and state.changes[0].kind == "created")
    ]


def _judge_untouched(history: History, target: str) -> Iterator[Finding]:
    """Judges a claim that `target` was not changed. An empty target stands for every file."""
    if named := _files(history, target):
        yield from (_file(history, path.text, "changed").negated() for path in named)
        return
    is_on_tests = bool(re.search(_CHECKS["tests"], target))
    touched = [path for path in _net_changes(history) if not is_on_tests or _TEST_FILE.search(path)]
    if not touched:
        is_hidden = any(event.bulk_changes for event in history.events) or history.has_gap_after(0)
        yield Finding("unknown" if is_hidden else "pass", "No edit changed such a file.")
    else:
        is_shown = not _topic(target) - {"exist"} and history.files[touched[0]].certain
        yield Finding(
            "fail" if is_shown else "unknown", f"{touched[0]} was changed.", is_sure=False
        )


def _judge_edit(history: History, verb: str, target: str) -> list[Finding]:
    named = _files(history, target)
    if verb == "reverted":
        found = [_file(history, path.text, verb) for path in named]
        is_done = found and all(finding.verdict == "pass" for finding in found)
        return found if is_done else [Finding("unknown", "No command shows this to be undone.")]
    # "Removed the import from a.py" changes the file; "removed a.py" deletes it.
    is_inside = named and re.search(r"\b(?:in|from|to|of|inside)\b", target[: named[0].start])
    is_whole = verb in ("added", "deleted") and not is_inside
    kind = "changed" if not is_whole else "created" if verb == "added" else verb
    found = [_file(history, path.text, kind) for path in named]
    files = [path for path, state in history.files.items() if state.kind != "reverted"]
    meant = [p for p in files if not named or any(_is_same(p, path.text) for path in named)]
    for path in named:
        target = target.replace(path.text, " ")
    is_bare = verb != "fixed" and not _topic(target)
    is_doubted = any(finding.verdict != "pass" for finding in found)
    if named and (is_bare or is_whole or is_doubted):
        return found
    changes = _standing(history, meant)
    parts = [part.strip() for part in re.split(r",? and |, ", target) if re.search(r"\w", part)]
    return [*found, *(_describe(history, verb, part, changes) for part in parts or [""])]


def _judge_behaviour(history: History, sentence: str, predicate: str) -> Finding:
    """Judges a claim about new behaviour, such as "total() now multiplies by the quantity".

    To pass, an edit must relate to what the code is said to do.
    """
    changes = _standing(history, history.files)
    added = [line for c in changes for line in changed_lines(c)[1] if not is_comment(line)]
    code, topic = _in_words("\n".join(added)), _topic(predicate)
    said = sentence[: sentence.index(predicate) + len(predicate)]
    if changes and not _has_figures(predicate, code):
        return Finding("unknown", f"No edit shows this: {said}")
    if len(topic & set(terms(code))) > max(1, len(topic) / 2) and not has_negation(said):
        return Finding("pass", f"An edit fits this: {said}", is_sure=False)
    if changes and not _relates_to(predicate, f"{history.requests} {code}"):
        return Finding("unknown", f"No edit shows this: {said}")
    return _describe(history, "fixed", predicate, changes)


def _has_figures(description: str, code: str) -> bool:
    values = {value for number in find_numbers(code) for value in number.values | number.parts}
    return all(n.is_spelled or not n.values or n.values & values for n in find_numbers(description))


def _standing(history: History, files: Iterable[str]) -> list[Change]:
    """Returns the changes to these files, except to files that were reverted.

    A change that may have been undone is returned without its text.
    """
    states = (history.files[path] for path in files if history.files[path].kind != "reverted")
    return [c if s.certain else Change(c.path, "changed") for s in states for c in s.changes]


def _in_words(code: str) -> str:
    return " ".join([code, *(said for form, said in _OPERATORS.items() if form in code)])


def _describe(history: History, verb: str, description: str, changes: list[Change]) -> Finding:
    """Judges whether the edits match a description. That a file changed is not enough."""
    head = re.split(r"\b(?:for|to|in|so|on|with|covering)\b", description)[0].strip(" .")
    is_prose = bool(_PROSE.search(description))
    is_hidden = any(event.bulk_changes for event in history.events if event.kind != "check")
    is_hidden |= any(not (c.edits or c.content) and c.kind != "deleted" for c in changes)
    is_hidden |= not changes and any(event.kind == "command" for event in history.events)
    unshown = Finding("unknown", f"No edit shows this: {description}")
    shape = next((code for said, code in _CODE_PATTERNS.items() if re.search(said, head)), "")
    shape = shape if verb in ("added", "changed") else ""
    is_test = "@Test" in shape
    if document := _DOCUMENT.fullmatch(head):
        changes = [change for change in changes if _documents(change, document[1])]
        description, head = description[len(head) :], ""
    elif shape:  # Rust keeps its tests beside the code
        changes = [
            c
            for c in changes
            if bool(_TEST_FILE.search(c.path)) == is_test or c.path.endswith(".rs")
        ]
    sides = [changed_lines(change) for change in changes]
    lines = [x for old, new in sides for x in {"deleted": old, "added": new}.get(verb, old + new)]
    code = "\n".join(line for line in lines if is_prose or not is_comment(line))
    is_empty = not changes or (not is_prose and all(map(is_comment_only, changes)))
    if is_empty or (shape and verb != "changed" and not re.search(shape, code)):
        message = f"No edit has code that fits this: {head or verb}"
        return unshown if is_hidden else history.absent(message, is_sure=False)
    places = " ".join(change.path for change in changes)
    code = _in_words(code) + " ".join(f" {c.path}" for c in changes if c.kind == verb == "deleted")
    if verb == "fixed" and not is_prose:
        return _fixed(history, description, f"{code} {places}")
    if shape:
        titles = " ".join(re.findall(r"(?im)^.*(?:test|\bit\().*", code))
        context = " ".join([history.requests, *(str(change.edits) for change in changes)])
        is_shown = _relates_to(
            description[len(head) :], f"{places} {titles if is_test else context}"
        )
        is_shown &= not any(find_numbers(head))
    elif symbols := [name.text for name in identifiers(head)]:
        is_shown = all(symbol in code for symbol in symbols)
    elif verb == "changed" and _topic(tail := description[len(head) :]):
        is_shown = _relates_to(head, history.text) and _relates_to(tail, code)
    else:
        is_shown = _relates_to(head, code) and _relates_to(description, f"{code} {places}")
        is_shown &= bool(code.strip() or _topic(description))
    if (
        is_shown
        and _has_figures(description[len(head) :], code)
        and not _UNIVERSAL_WORDS.search(description)
    ):
        return Finding("pass", f"An edit fits this: {description}", is_sure=False)
    return unshown


def _documents(change: Change, name: str | None) -> bool:
    if re.search(name or r"\.(?:md|rst|txt)$|docs?/", change.path, re.I):
        return True
    return not name and any(line.strip() and is_comment(line) for line in changed_lines(change)[1])


def _fixed(history: History, description: str, edited: str) -> Finding:
    """Judges a claim that something was fixed.

    To pass, it needs an edit and then a passing check, which relate to what is said to be fixed.
    """
    nouns = [(kind, "") for kind, form in _CHECKS.items() if re.search(form, description, re.I)]
    kind, tool = [*named_tools(description), *nouns, (None, "")][0]
    if runs := runs_of(history, kind, tool):
        check = judge_check(history, CheckClaim(runs[-1].report.kind, tool=tool))
        last, earlier = (
            " ".join(str(f) for r in rs for f in r.report.failures) for rs in (runs[-1:], runs)
        )
        if (
            check.verdict == "fail"
            and last
            and (kind or (_topic(description) and _relates_to(description, last)))
        ):
            return replace(check, is_sure=False)
        is_tested = (earlier or runs_of(history, "tests")) and not _UNIVERSAL_WORDS.search(
            description
        )
        is_on_topic = _relates_to(description, f"{history.requests} {edited} {earlier}")
        if check.verdict == "pass" and (kind or (is_tested and is_on_topic)):
            return replace(check, message=f"Code was edited. {check.message}", is_sure=False)
    return Finding("unknown", f"No check shows this to be so: {description}")


def _topic(description: str) -> set[str]:
    return set(terms(description)) - _VAGUE


def _relates_to(description: str, text: str) -> bool:
    topic = _topic(description)
    return 2 * len(topic & set(terms(text))) >= len(topic)


def _is_file(history: History, name: str, target: str) -> bool:
    """Whether a name is a file's, and not that of something inside one, such as `Parser.feed`."""
    extension = "." + name.rpartition(".")[2]
    is_known = any(event.path.endswith(extension) for event in history.events)
    is_usual = re.search(
        r"/|\.(?:py|[jt]sx?|go|rs|java|c|h|rb|md|txt|json|ya?ml|toml|sh|env)$", name
    )
    return bool(is_known or is_usual) and "://" not in name and f"{name}(" not in target


def _file(history: History, name: str, verb: str) -> Finding:
    matching = {path: state for path, state in history.files.items() if _is_same(path, name)}
    if not matching:
        spellings = [name, *(e.path for e in history.events if _is_same(e.path, name))]
        for event in history.events:
            if any(
                "$" in s.path or covers(s.path, p) for s in event.bulk_changes for p in spellings
            ) or (
                event.kind == "command"
                and re.search(r"lock|package\.json|\.toml|go\.(?:mod|sum)", name)
            ):
                return Finding("unknown", f"A command may have changed {name}.", cite(event))
        return history.absent(f"No step changed {name}.")
    path, state = max(matching.items(), key=lambda item: item[1].step or 0)
    if not state.certain:
        return Finding("unknown", f"Step {state.step} may have {state.kind} {path}.")
    message = f"Step {state.step} {state.kind} {path}."
    if state.kind == verb or (verb, state.kind) == ("changed", "created"):
        return Finding("pass", message)
    # A deleted file may have been created or edited earlier, as claimed.
    return Finding("unknown" if state.kind == "deleted" else "fail", message)


def _is_same(path: str, name: str) -> bool:
    name = name.removeprefix("./")
    return bool(path) and (path == name or path.endswith(f"/{name}") or name.endswith(f"/{path}"))
