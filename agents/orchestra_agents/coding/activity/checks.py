"""Which checks a shell script ran, and how each went."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import NamedTuple

from orchestra_agents.coding.activity.logs import Log
from orchestra_agents.coding.activity.report import CheckKind, Report
from orchestra_agents.coding.activity.runners import Runner, find_runner
from orchestra_agents.coding.activity.shell import READERS, Command, is_active, split_commands

_FETCHERS = ("git", "gh", "curl", "wget", "docker", "kubectl", "awk", "jq", "diff", "pip")
_WHOLE = re.compile(r"(?:\./)?(?:\.|\.\.\.|tests?|specs?|__tests__|src/?|all|run|discover|)/?")
_RESULT = re.compile(
    r"\d (?:pass|fail)|(?:pass|fail)\w*:? +\d|Ran \d+ test|\nok +\t|\nFAIL\t", re.I
)
_ECHOED = re.compile(r"^(?:\[[\w:-]+\] )?[>$+] (?!\S+@)(\w.{0,300})$", re.M)


class _CheckCommand(NamedTuple):
    command: Command
    runner: Runner
    arguments: str = ""
    is_inner: bool = False
    """Whether this tool was started by a task or a script, so that only its output shows it."""


def read_checks(
    commands: Sequence[Command],
    output: str,
    exit_code: int | None,
    *,
    is_over: bool,
    baselines: Collection[Command],
) -> list[Report]:
    """Returns one report for each kind of check that the script ran.

    `baselines` are commands that did not run on the agent's code, such as under `git stash`.
    """
    active = [c for c in commands if is_active(c)]
    named = [_CheckCommand(c, *found) for c in active if (found := find_runner(c.line))]
    if not named and not (_may_test(commands, active) and holds_results(output)):
        return []
    whole = output
    for command in commands:  # what the agent prints itself is no evidence
        if command.program in ("echo", "printf") and (said := " ".join(command.operands)):
            output = f"\n{output}\n".replace(f"\n{said}\n", "\n").strip("\n")
    log = Log(output)
    by_kind = _with_inner_runs(named, active, output, log)
    reports: list[Report] = []
    for kind, runs in by_kind.items():
        command, runner, _, is_inner = runs[-1]
        codes = [_own_code(run.command, commands, active, whole, exit_code) for run in runs]
        code = next(filter(None, codes), None if None in codes else 0)
        heard = {by_kind[other][0].command for other in log.kinds() if other in by_kind}
        if command.operator == "&&" and heard & {*commands[commands.index(command) + 1 :][:1]}:
            code = 0
        is_shared = len(by_kind) > 1
        runner = runner if _shows_end(command, commands) else replace(runner, is_quiet=False)
        report = log.report(
            runner,
            None if code and is_inner and is_shared else code,
            kind if is_shared else None,
            commands,
        )
        if is_shared and runner.is_quiet and report.status == "unknown":
            report.status = (
                "passed" if log.report(runner, exit_code).status == "passed" else "unknown"
            )
        has_earlier_failure = any(earlier.status == "failed" for earlier in reports)
        is_suspect = exit_code and code is None and command is active[-1] and not command.is_masked
        is_partial = runner.is_in_parts and _hides_parts(command, commands, output)
        is_mixed = len({run.command in baselines for run in runs}) > 1
        if is_mixed or (report.status == "passed" and (is_suspect or is_partial or not is_over)):
            report.status = "unknown"
        scopes = [_scope(run.runner, run.arguments) for run in runs]
        report.scope = tuple(word for scope in scopes for word in scope) if all(scopes) else ()
        report.kind = kind
        report.command = "; ".join(dict.fromkeys(run.command.line for run in runs))
        is_chained = is_inner or commands[commands.index(command) - 1].operator == "&&"
        is_skipped = report.status == "unknown" and has_earlier_failure and is_chained
        if not is_skipped and (is_mixed or command not in baselines):
            reports.append(report)
    return reports


def holds_results(output: str) -> bool:
    """Tests cheaply whether the output ends with a test runner's counts."""
    return bool(_RESULT.search(output[-1500:]))


def _with_inner_runs(
    named: Sequence[_CheckCommand], active: Sequence[Command], output: str, log: Log
) -> dict[CheckKind, list[_CheckCommand]]:
    """Groups the check commands by kind, adding the tools that a task or a script started.

    Those tools are recognised in the output, by their verdicts or by their echoed commands.
    """
    by_kind: dict[CheckKind, list[_CheckCommand]] = {}
    for run in named:
        if run.runner.kind:
            by_kind.setdefault(run.runner.kind, []).append(run)
    tools = {run.command for run in named if not run.runner.is_task and run.runner.kind != "build"}
    outer = next((command for command in reversed(active) if command not in tools), None)
    if outer is None:
        return by_kind
    arguments = next((run.arguments for run in named if run.command is outer), "")
    echoed = [c for line in _ECHOED.findall(output[:2000])[:10] for c in split_commands(line)]
    shown = [found[0] for c in echoed if not c.is_masked and (found := find_runner(c.line))]
    for runner in (*shown, *(Runner("", kind) for kind in log.kinds())):
        runs = by_kind.get(runner.kind) if runner.kind else None
        if runner.kind and not runs:
            by_kind[runner.kind] = [_CheckCommand(outer, runner, arguments, is_inner=True)]
        elif runs and runs[-1].runner.is_task and runner.command:
            runs[-1] = runs[-1]._replace(runner=runner)
    return by_kind


def _may_test(commands: Sequence[Command], active: Sequence[Command]) -> bool:
    """Whether test results in the output could be fresh, and not from a displayed log."""
    shows_file = any(c.program in READERS and not c.is_piped and not c.stdin for c in commands)
    is_saved = any(command.written for command in active)
    return any(c.program not in _FETCHERS for c in active) and (is_saved or not shows_file)


def _own_code(
    command: Command,
    commands: Sequence[Command],
    active: Sequence[Command],
    output: str,
    code: int | None,
) -> int | None:
    """Returns one command's exit status, if the script's status or a later `echo` reveals it."""
    following = commands[commands.index(command) + 1 :]
    if following and following[0].program == "echo" and command.operator in (";", "||"):
        before, asks, after = " ".join(following[0].operands).partition("$?")
        pattern = rf"(?m)^{re.escape(before)}(\d{{1,3}}){re.escape(after)}$"
        if asks and len(shown := re.findall(pattern, output)) == 1:
            return int(shown[0])
    if (
        following
        and following[0].operands
        and following[0].program == "echo"
        and command.operator == "&&"
        and not command.is_piped
    ):
        said = [" ".join(echo.operands) in output.split("\n") for echo in following[:2]]
        is_unique = sum(other.words == following[0].words for other in commands) == 1
        if (said[0] and is_unique) or (
            following[0].operator == "||" and said == [False, True] and len(active) == 1
        ):
            return 0 if said[0] and is_unique else 1
    if command.is_masked or (code == 0 and command.is_conditional):
        return None
    is_only = len(active) == 1 and not any(c.program in ("grep", "rg") for c in following)
    return code if code == 0 or is_only else None


def _filters(command: Command, commands: Sequence[Command]) -> list[Command]:
    return list(takewhile(lambda c: c.is_piped, commands[commands.index(command) + 1 :]))


def _shows_end(command: Command, commands: Sequence[Command]) -> bool:
    """Whether the filters after a command let the end of its output through."""
    filters = _filters(command, commands)
    return not command.written and all(c.program in ("head", "tail", "tee", "cat") for c in filters)


def _hides_parts(command: Command, commands: Sequence[Command], output: str) -> bool:
    for after in _filters(command, commands):
        limit = re.search(r"\d+", after.line)
        if after.program == "head" and output.count("\n") + 1 >= (int(limit[0]) if limit else 10):
            return True
        if after.program in ("grep", "rg") and not re.search(r"(?i)fail|result| -v", after.line):
            return True
    return False


def _scope(runner: Runner, arguments: str) -> tuple[str, ...]:
    scope = []
    selects = runner.selects or "-k|-t|--grep|--filter|--testNamePattern"
    for before, word in pairwise(["", *arguments.split()]):
        is_value = before.startswith("-") and before != "--" and "=" not in before
        is_test = re.search(r"(?i)test|spec|::|\./", word) and not re.search(
            r"conf|ini|toml|xml", word
        )
        if re.fullmatch(rf"(?:{selects})(?:=.*)?", word) or re.fullmatch(selects, before):
            scope.append(word)
        elif not (word.startswith("-") or "=" in word or _WHOLE.fullmatch(word)):
            is_file = re.search(r"\w\.(?:py|[jt]sx?|go|rs|rb)$", word) and "conf" not in word
            scope += [word] if is_file or is_test or not is_value else []
    return tuple(scope)
