"""Checks a claim that something was run, committed, pushed or installed against the commands."""

from __future__ import annotations

import re
from collections.abc import Iterator

from orchestra_agents.coding.activity.events import Event
from orchestra_agents.coding.activity.report import CheckKind, Counts
from orchestra_agents.coding.activity.shell import Command, git_operands
from orchestra_agents.coding.claims.checks import CheckClaim, named_tools
from orchestra_agents.coding.claims.history import Finding, History, cite
from orchestra_agents.coding.claims.outcomes import (
    CheckExecution,
    narrowness,
    no_run,
    runs_of,
    staleness,
)
from orchestra_agents.coding.claims.statements import Statement
from orchestra_agents.text.grounding import paths
from orchestra_agents.text.words import FUNCTION_WORDS, terms

ACTIONS = {
    # The command's verb, a pattern for its output on success, and one for its output on failure.
    "committed": ("commit", r"\[\S+ (?:\(\S+\) )?[0-9a-f]{7,}\]", r"to commit|fatal:"),
    "pushed": ("push", r"\w -> \S+$|up.to.date", r"rejected\]|fatal:|failed to push"),
    "installed": (
        "install",
        r"Successfully installed|added \d+ package|already satisfied",
        r"ERROR|npm error",
    ),
}
_REFERENCE = re.compile(
    r"(?<![\w/.-])(?:origin/)?(main|master|develop|\w+/[\w/-]+|(?=[a-f]*\d)[0-9a-f]{7})(?![/-]|\.\w)"
)
"""Matches a branch name or a short commit hash."""


def judge_run(history: History, kind: CheckKind, statement: Statement) -> Iterator[Finding]:
    """Judges a claim that a check was run, however it ended."""
    for tool in _tools(kind, statement):
        runs = _real_runs(history, kind, tool)
        if not runs:
            formats = [
                e for e in history.events if kind == "format" and (e.bulk_changes or e.commands)
            ]
            unshown = Finding("unknown", "No command shows that the formatter ran.")
            yield unshown if formats else no_run(history, kind, tool)
        elif all(run.is_empty for run in runs) and not tool:
            yield runs[-1].finding("fail", "ran no tests")
        else:
            is_narrow = kind == "tests" and all(run.report.scope for run in runs)
            is_named = statement.texts("ran") or statement.texts("passing")
            claim = CheckClaim(kind, scope=statement.options)
            doubt = narrowness(history, runs[-1], claim) if is_narrow and not is_named else None
            yield doubt or runs[-1].finding("pass", "took place")


def judge_skip(history: History, kind: CheckKind, statement: Statement) -> Finding:
    """Judges a claim that a check was not run, or could not be."""
    runs = _real_runs(history, kind, _tools(kind, statement)[0])
    is_on_the_rest = statement.says("whole suite") or statement.says(f"{kind} pass")
    runs = [run for run in runs if not (is_on_the_rest and run.report.scope)]
    if not runs:
        is_shown = bool(runs_of(history, kind))
        return (
            Finding("pass", "No such run took place.")
            if is_shown
            else no_run(history, kind).negated()
        )
    last = runs[-1]
    has_result = last.report.status == "passed" or (last.report.tests or Counts()).passed
    if has_result and not last.report.scope and not staleness(history, last):
        return last.finding("fail", "took place", is_sure=False)
    return last.finding("unknown", "may not be what is meant")


def judge_command(history: History, target: str) -> Finding:
    """Judges a claim that a command, a script or something described in words was run."""
    quoted = re.search(r"`([^`]+)", target)
    file = next((path.text for path in paths(target) if path.is_certain), "")
    literal = quoted[1] if quoted else file
    for event in reversed(history.events) if literal else ():
        lines = (event.command, *(command.line for command in event.commands))
        is_run = any(set(literal.split()) <= set(line.split()) for line in lines)
        is_run |= literal == file and file in event.command
        is_looked_at = event.kind in ("read", "search") and not event.command.startswith(literal)
        if is_run and not is_looked_at and (event.reports or not named_tools(f"`{literal}`")):
            return Finding("pass", f"Step {event.step} ran {literal}.", cite(event))
    if literal and literal == file and any(not r.report.scope for r in runs_of(history, "tests")):
        return Finding("unknown", f"No step names {file}, which a run of all tests may cover.")
    if literal:
        return history.absent(f"No step ran {literal}.")
    active = [event for event in history.events if event.kind in ("command", "check", "other")]
    if not active:
        return history.absent("No step ran anything.")
    for event in active:
        if event.outcome == "ok" and set() < set(terms(target)) <= set(terms(event.command)):
            return Finding("pass", f"Step {event.step} fits: {target}", cite(event), is_sure=False)
    return Finding("unknown", f"No tool call can confirm that this was run: {target}")


def judge_action(history: History, action: str, target: str) -> Finding:
    """Judges a claim that something was committed, pushed or installed.

    `target` names the packages that were installed, or may name a branch or a commit.
    """
    verb = ACTIONS[action][0]
    for event in reversed(history.events):
        for command in event.commands:
            installs = command.program != "git" and {"install", "add", "i"} & {*command.words[1:3]}
            if installs if verb == "install" else git_operands(command)[:1] == [verb]:
                return _attempt(history, action, target, event, command)
    if any(verb in event.tool.lower() for event in history.events):
        return Finding("unknown", f"No command shows this {verb}.")
    # If no file was changed, the claim may be about some other work.
    is_sure = verb != "install" and bool(history.files)
    return history.absent(f"No step ran the {verb}.", is_sure=is_sure)


def judge_release(history: History) -> Finding:
    """Judges a claim of a deployment, a merge or a pull request.

    Such a claim can be refuted here, but never confirmed.
    """
    what = "merged, deployed or published anything, or opened a pull request"
    for event in history.events:
        local = [["add"], ["commit"], ["status"], ["diff"], ["push"]]
        is_git = all(c.program == "git" and git_operands(c)[:1] in local for c in event.commands)
        if event.kind == "other" or (event.kind == "command" and not is_git):
            return Finding("unknown", f"It is not clear that a step {what}.")
    return history.absent(f"No step {what}.", is_sure=False)


def _tools(kind: CheckKind, statement: Statement) -> list[str]:
    return [tool for own, tool in named_tools(statement.sentence.text) if own == kind] or [""]


def _real_runs(history: History, kind: CheckKind, tool: str) -> list[CheckExecution]:
    return [run for run in runs_of(history, kind, tool) if "not found" not in run.report.headline]


def _attempt(history: History, action: str, target: str, event: Event, command: Command) -> Finding:
    verb, *forms = ACTIONS[action]
    is_done, is_refused = (re.search(form, event.output, re.M) for form in forms)
    if not is_done and (
        is_refused or (event.outcome == "failed" and command is event.commands[-1])
    ):
        return Finding("fail", f"The {verb} of step {event.step} failed.", cite(event, event.error))
    if verb == "install":
        names = {*re.findall(r"[\w@/.-]*\w", target.lower())} - FUNCTION_WORDS
    else:
        names = {*_REFERENCE.findall(target.lower())}
    seen = " ".join(f"{e.command} {e.output}" for e in [event, *history.after(event)]).lower()
    if verb == "push":  # "Committed as 1a2b3c4 and pushed."
        seen += " ".join(re.findall(r"\b[0-9a-f]{7,}\b", history.text))
    is_same = all(name in seen for name in names)
    is_behind = verb != "install" and any(map(history.code_changes.get, history.after(event)))
    is_shown = is_done or (event.exit_code == 0 and not command.is_masked)
    if is_same and is_shown and not is_behind and "--dry-run" not in command.words:
        return Finding("pass", f"The {verb} of step {event.step} succeeded.", cite(event))
    return Finding("unknown", f"Step {event.step} may not be this {verb}.", cite(event))
