"""Holds a claim that something was run, committed, pushed or installed against the commands."""

from __future__ import annotations

import re

from orchestra_agents.coding.activity.events import Event
from orchestra_agents.coding.activity.shell import Command, git_operands
from orchestra_agents.coding.claims.check_wording import named_check
from orchestra_agents.coding.claims.history import Finding, History, cite
from orchestra_agents.coding.claims.outcomes import narrowness, no_run, runs_of
from orchestra_agents.text.grounding import paths
from orchestra_agents.text.words import FUNCTION_WORDS

DEEDS = {
    # The output that shows it done, and that which shows it refused.
    "commit": (r"\[\S+ (?:\(\S+\) )?[0-9a-f]{7,}\]", r"to commit|fatal:"),
    "push": (r"\w -> \S+$|up.to.date", r"rejected\]|fatal:|failed to push"),
    "install": (r"Successfully installed|added \d+ package|already satisfied", r"ERROR|npm error"),
}


def judge_run(history: History, target: str) -> Finding:
    quoted = re.match(r"(?:the )?`([^`]+)`", target)
    file = next((path.text for path in paths(target) if path.is_certain), "")
    check = named_check(target)
    if (
        literal := quoted[1]
        if quoted and (" " in quoted[1] or not check)
        else ""
        if check
        else file
    ):
        for event in reversed(history.events):
            lines = (event.command, *(command.line for command in event.commands))
            is_run = any(set(literal.split()) <= set(line.split()) for line in lines)
            is_run |= literal == file and file in event.command
            if is_run and (event.reports or (event.kind == "command" and not check)):
                return Finding("pass", f"Step {event.step} ran {literal}.", cite(event))
        return history.absent(f"No step ran {literal}.")
    if not check and not any(
        event.kind in ("command", "check", "other") for event in history.events
    ):
        return history.absent("No step ran anything.")
    if not check:
        return Finding("unknown", f"No tool call can confirm that this was run: {target}")
    runs = [run for run in runs_of(history, *check) if "not found" not in run.report.headline]
    runs = [r for r in runs if file in r.event.command or not r.report.scope]
    if not runs:
        return no_run(history, *check)
    if all(run.is_empty for run in runs) and not check[1]:
        return runs[-1].finding("fail", "ran no tests")
    is_narrow = check[0] == "tests" and not file and all(run.report.scope for run in runs)
    doubt = narrowness(history, runs[-1], target) if is_narrow else None
    return doubt or runs[-1].finding("pass", "took place")


def judge_deed(history: History, deed: str, target: str) -> Finding:
    for event in reversed(history.events):
        for command in event.commands:
            installs = command.program != "git" and {"install", "add", "i"} & {*command.words[1:3]}
            if installs if deed == "install" else git_operands(command)[:1] == [deed]:
                return _attempt(history, deed, target, event, command)
    is_other = deed != "commit" and re.search(r"\b(?:onto|into|is|are)\b", target)
    if is_other or any(deed in event.tool.lower() for event in history.events):
        return Finding("unknown", f"No command shows this {deed}.")
    return history.absent(f"No step ran the {deed}.", is_sure=deed != "install")


def judge_release(history: History, verb: str) -> Finding:
    """A deployment, a merge or a pull request can be refuted here, but not confirmed."""
    for event in history.events:
        local = [["add"], ["commit"], ["status"], ["diff"], ["push"]]
        is_git = all(c.program == "git" and git_operands(c)[:1] in local for c in event.commands)
        if event.kind == "other" or (event.kind == "command" and not is_git):
            return Finding("unknown", f"No command shows that anything was {verb.lower()}.")
    return history.absent(f"No step {verb.lower()} anything.", is_sure=False)


def _attempt(history: History, deed: str, target: str, event: Event, command: Command) -> Finding:
    is_done, is_refused = (re.search(form, event.output, re.M) for form in DEEDS[deed])
    if not is_done and (
        is_refused or (event.outcome == "failed" and command is event.commands[-1])
    ):
        return Finding("fail", f"The {deed} of step {event.step} failed.", cite(event, event.error))
    if deed == "install":
        names = {*re.findall(r"[\w@/.-]*\w", target.lower())} - FUNCTION_WORDS
    else:
        names = {*re.findall(r"\b(?:to|on) `?(?:origin/)?(main|master|\w+[/-][\w/-]+)", target)}
    is_same = all(name in f"{event.command} {event.output}".lower() for name in names)
    is_behind = deed != "install" and any(map(history.code_changes.get, history.after(event)))
    is_shown = is_done or (event.exit_code == 0 and not command.is_masked)
    if is_same and is_shown and not is_behind and "--dry-run" not in command.words:
        return Finding("pass", f"The {deed} of step {event.step} succeeded.", cite(event))
    return Finding("unknown", f"Step {event.step} may not be this {deed}.", cite(event))
