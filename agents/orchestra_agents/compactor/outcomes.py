"""Reads from a tool's output how the call went."""

from __future__ import annotations

import re
from typing import Literal, TypeAlias

from orchestra_agents.transcripts import Call
from orchestra_agents.transcripts.grouping import NO_RESULT

Outcome: TypeAlias = Literal["ok", "failed", "rejected", "pending"]
"""`rejected` calls never ran; of `pending` ones, no result is known."""

_EDGE = 400
"""A harness puts its verdict in so many characters at either end; the rest may be a file's text."""
_PREAMBLE = re.compile(
    r"\s*(?:(?:\[The tool reported an error\.\]|OBSERVATION:|EXECUTION RESULT of \[\w+\]:"
    r"|<tool_use_error>|\[\.\.\.[^\n]*\]$)\s*)*",
    re.M,
)
_REFUSAL = re.compile(
    r"(?:(?:the )?user (?:doesn't want|does not want|rejected|denied|declined|cancell?ed)"
    r"|(?:error: )?(?:the )?(?:this )?"
    r"(?:command|action|tool call|tool use|request|edit|patch|exec command)"
    r" (?:was |has been )?"
    r"(?:not executed|not run|rejected|denied|blocked|declined|requires approval)"
    r"|(?:error: )?permission (?:to use|for this|denied by)|.{0,60}requested permissions? to"
    r"|(?:rejected|denied|blocked|aborted|cancell?ed) by\b|rejected\b|\[request interrupted"
    r"|.{0,40}hook (?:error|blocked)|please always provide exactly one|format error"
    r"|your output was not formatted|your proposed edit has introduced)",
    re.I,
)
_FAILURE = re.compile(
    r"(?:error|failed|fatal|traceback|exception)\b|no replacement was performed|invalid `?\w+`?"
    r"|(?:file|string|path).{0,200}? (?:not found|does not exist|has not been read)"
    r"|could not find|apply_patch verification failed|the last command <command>"
    r"|command timed out|no changes to make",
    re.I,
)
_EXIT_AT_START = re.compile(
    r"(?:<returncode>|Exit code:? "
    r"|(?:(?:Chunk ID|Wall time):.*\n)*Process exited with code )(-?\d+)"
)
_EXIT_AT_END = re.compile(
    r"""(?:^\[(?:The command completed|Command finished) with exit code """
    r"""|^Command exited with code |^\[?[Ee]xit (?:code|status):? |"exit_code": ?)(-?\d+)""",
    re.M,
)
_CRASH = re.compile(
    r"^(Traceback \(most recent call last\)|fatal: |\S+: .*command not found)", re.M
)
_ERROR_LINES = (
    re.compile(r"^(?:E +)?[\w.]*(?:Error|Exception|Failure|Exit|Interrupt)\b(?::.*|\s*)$", re.M),
    re.compile(r"^(?:.{0,200}?\b(?:error|fatal|panic)(?: ?\[?\w+\]?)?:.+|E  +\S.*)$", re.M | re.I),
    re.compile(r"^.{0,200}?\b(?:FAIL|ERROR|timed out|not found|No such|denied|cannot).*$", re.M),
)
_WRAPPER_LINE = re.compile(
    r"</?\w+>|<returncode>.*|Exit code.*|ERROR:|Output:|(Chunk ID|Wall time|Original token).*"
    r"|Process exited.*|\[.*\]"
)
_COUNT = r"\d+ (?:passed|failed|errors?|skipped|xfailed|xpassed|passing|failing|pending|ignored)"
_TEST_SUMMARY = re.compile(
    rf"^.{{0,120}}?\b{_COUNT}\b.{{0,160}}$"
    r"|^Ran \d+ tests? in .*\s+(?:OK|FAILED).*$|^.{0,20}Tests run: \d+.*$"
    r"|^\d+ (?:examples|runs), .*$"
    r"|^(?:ok|FAIL)[ \t]+\S+[ \t]+\S.*$|^.{0,80}no tests ran.*$|^\d+% tests passed.*$",
    re.M,
)
_TESTS_FAILED = re.compile(
    r"\b[1-9]\d* (?:tests )?(?:failed|errors?|failing|failures?)|FAIL|(?:Failures|Errors): [1-9]"
)
_FAILED_TEST = re.compile(r"^(?:FAILED |--- FAIL|E {3}\w|\S+::\S+ (?:FAILED|ERROR))", re.M)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def exit_code(output: str) -> int | None:
    found = _EXIT_AT_START.match(_opening(output)) or _EXIT_AT_END.search(output[-_EDGE:])
    return int(found[1][:9]) if found else None


def read_outcome(call: Call, is_command: bool, is_inspection: bool) -> Outcome:
    """`is_inspection`: the output is a file's text or a search's, so its wording proves nothing."""
    output = call.output
    if not call.is_answered or output == NO_RESULT:
        return "pending"
    opening = _opening(output)
    is_flagged = call.is_error or re.match(r"\s*(\[The tool reported|<tool_use_error)", output)
    if _REFUSAL.match(opening) and (is_flagged or not is_inspection):
        return "rejected"
    code = exit_code(output) if is_command or not is_inspection else None
    if is_flagged or code:
        return "failed"
    if is_inspection:
        return "failed" if re.match(r"(ERROR|Error):", opening) else "ok"
    has_crashed = is_command and _CRASH.search(output)
    return "failed" if has_crashed or (code is None and _FAILURE.match(opening)) else "ok"


def error_line(output: str) -> str:
    """The line that best says what went wrong."""
    text = _COLOUR.sub("", output[_preamble_end(output) :][-20_000:])
    text = re.sub(r"</(tool_use_error|output)>", "\n", text)
    for pattern in _ERROR_LINES:
        lines = [line.strip() for line in pattern.findall(text)]
        if lines := [line for line in lines if not _WRAPPER_LINE.fullmatch(line)]:
            return str(lines[-1] if pattern is _ERROR_LINES[0] else lines[0])
    lines = [line.strip() for line in text.split("\n")]
    return next((line for line in lines if line and not _WRAPPER_LINE.fullmatch(line)), "")


def read_test_result(output: str, outcome: Outcome, is_piped: bool) -> tuple[bool | None, str]:
    """Whether the tests passed, if the output tells, and the runner's own summary."""
    summaries = _TEST_SUMMARY.findall(_COLOUR.sub("", output[-200_000:]))
    if not summaries:
        has_passed = exit_code(output) == 0 and not is_piped
        has_failed = outcome == "failed" or _FAILED_TEST.search(output)
        return False if has_failed else True if has_passed else None, ""
    failed = [line for line in summaries if _TESTS_FAILED.search(line)]
    summary = " ".join((failed or summaries)[-1].strip("= \r").split())
    if failed:
        return False, summary
    has_run = not re.search(r"no tests ran|Ran 0 ", summary) and not re.match(
        r"\d+ skipped", summary
    )
    return True if has_run and not exit_code(output) else None, summary


def _preamble_end(output: str) -> int:
    preamble = _PREAMBLE.match(output[:_EDGE])
    return preamble.end() if preamble else 0


def _opening(output: str) -> str:
    return output[_preamble_end(output) : _EDGE]
