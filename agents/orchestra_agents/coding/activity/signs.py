"""Generic signs of failure, for the logs of tools that have no entry in `runners`."""

from __future__ import annotations

import errno
import os
import re
from collections import Counter, defaultdict, deque
from itertools import islice
from typing import NamedTuple

from orchestra_agents.coding.activity.cleaning import OVERLAP, lines_like
from orchestra_agents.coding.activity.failures import (
    EXCEPTION,
    MAX_CHARACTERS,
    PLACE,
    explain,
    explain_line,
)
from orchestra_agents.coding.activity.report import MAX_FAILURES, Failure

PASSING = (
    r"[ \t]*+(?:[✓✔√](?! built| [Cc]ompiled)|ok \d|\W{0,8}(?:PASS|SKIP|XFAIL|OK|RUN|pass\))\W+\w)"
    r"|\S+ PASSED\b|.*\.\.\. ?ok$"
)
_SIGNS = {
    # A line's sign is the first of these that matches it.
    "harmless": rf"{PASSING}|[ \t]*+(?:>? *+\d*+ *+\||[$+>] )|.*(?:\(ignored\)$|\b[Rr]etrying\b)"
    r"|[ \t]*+(?:\S++ ++){0,3}?\W?(?:(?i:warn(?:ing)?|note|notice|info|hint|help|\w+warning)[:\]]"
    r"|(?:WARN|WARNING|INFO|DEBUG|warn|warning) )",
    # Lines that only repeat that something else failed.
    "echo": r"\S*make\S*: (?:\*\*\* (?:\[|Wait)|Target .* not remade)|collect2: |ninja: build stop"
    r"|error: (?:could not compile|aborting|[Tt]est failed|[Rr]ecipe|script|failed to push)"
    r"|(?![ \t]|\w*Error|ERROR).*(?:[Ee]xit(?:ed with)?(?: exit)? (?:code|status):? [1-9]"
    r"|ELIFECYCLE|command failed)|npm (?:error|ERR!)|(?:Result: )?FAIL(?:ED|URE)?\W*$|FAIL\t"
    r"|FAILED: |\W*(?i:build failed)|[1-9]\d* errors?\b|.*(?i:compilation (?:error|failure))",
    "test": r"[ \t#]*+(?:[✗✘✖✕×❌]|not ok \d+(?!.*# TODO)|\[ *FAIL(?:ED)? *\]"
    r"|(?:--- )?FAIL(?:ED)?\b|Failed(?: test)?(?! to| with| tests|:|!))"
    r"(?: \[fail\])?[:\s-]+(?P<name>(?!\d+[ /]|\d+$)\S.*)"
    r"|[ \t]*+(?:test )?(?P<name2>\S.{0,200}?)"
    r"(?: ?(?<!\.)\.{3,}+ ?|:? )\[?FAIL(?:ED)?\]?(?: \(.*\))?$",
    "diagnostic": rf"(?:\[ERROR\] |e: (?:file://)?){PLACE}|error(?:\[\S+\])?: .*\n *--> "
    rf"|[ \t]*+{PLACE}(?:(?::| -)? +(?i:(?:fatal |syntax |parse )?error)"
    r"|: [A-Z]+\d+\b)"
    r"|\S+\.go:\d+:\d+: |.*: undefined reference to ",
    "crash": r"[ \t]*+(?:Traceback \(most|(?:Uncaught |Unhandled \w+\W+)?"
    rf"(?!Error\b){EXCEPTION}(?: \[\w+\])?: )|Exception in thread |panic: |thread '.*panicked"
    rf"|Error: .*\n +at |\S+:\d+:in .*\({EXCEPTION}\)$"
    r"|Fatal Python error: "
    r"|.*(?:Segmentation fault|core dumped|Assertion .* failed|ERROR: \w+Sanitizer)",
    "error": r"(?!\W*ERROR\W*$)[ \t]*+(?:\S++ ++){0,4}?\W{0,3}(?:"
    r"(?i:error|fatal|critical|panic)(?: ?[\[(]?[A-Z]*[\d-]+[\])]?)?[:\]!]|\(error\)|Killed\b"
    r"|(?:ERROR|FATAL|CRITICAL|CONFLICT)\b|Error (?:at|in|on|while|response)\b)|error[ \[]|E: "
    r"|\S*make\S*: \*\*\*|.*(?:level\W{1,4}(?:error|fatal)|: (?:command )?not found$|\[rejected\])",
    # These show where a failure is, but not that there is one.
    "listed": r"[ \t]*+\d+\) (?P<name3>\S.*)",
    "position": rf"[ \t]*+{PLACE}:? +\S|.* at \S+ line \d+",
    "hint": r"(?!.*(?i:\b(?:0|no|without) (?:\w+ )?(?:err|fail)|(?:err|fail)\w*\W+0\b))"
    r".*(?<![\w./=-])(?i:errors?|fail(?:ed|ure|s)?|cannot|can't|could ?n[o']t|unable to|denied"
    r"|refused|not (?:found|exist|permitted)|no such|timed out|invalid|aborted|out of memory"
    r"|unexpected|expecting)(?![\w/=-]|\.\w)",
}
_SIGN = "|".join(f"(?P<{sign}>{form})" for sign, form in _SIGNS.items())
SIGNAL_MESSAGES = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Killed": "SIGKILL",
    "Terminated": "SIGTERM",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
}
"""Maps the message that a shell prints for a killed command to the signal's name."""
FATAL = re.compile(rf"(?:^|line \d+: +\d+ +)({'|'.join(SIGNAL_MESSAGES)})(?= |$)")
_SHELL_ERROR = (
    r"(?:\S*/)?(?:ba|da|z)?sh:(?: line)? ?(?:\d+:)? (?!warning)\S|\S+: line \d+: (?!warning)\S"
    r"|cd:(?:\d+:)? |\S*make\S*: .*Error \d+ \(ignored\)$|Fatal Python error: "
    rf"|(?:{'|'.join(SIGNAL_MESSAGES)})(?: +\(core dumped\))?$"
)
"""Matches a line saying that a command could not run or was killed.

A later pass cannot excuse it.
"""
_PROGRAM = r"[a-z./][\w./+-]{0,200}+(?:\[\d+\])?: (?=\S)"
_SYSTEM_ERRORS = "|".join(re.escape(os.strerror(number)) for number in sorted(errno.errorcode))
PROGRAM_MESSAGE = rf"(?={_PROGRAM})(?!{_SIGNS['harmless']})"
"""Matches the start of a line in the Unix message format, `program: text`."""
_PROGRAM_ERROR = rf"{PROGRAM_MESSAGE}(?:{_SIGNS['hint']}|.*: (?:{_SYSTEM_ERRORS})\b)"
"""Matches a program's error message.

Most such messages lack the word "error": they say what failed, or quote a system error.
"""
_MAX_ERRORS = 1000
_SURE = ("test", "diagnostic", "crash", "error")
_PREFILTER_WORDS = (
    *("err", "fail", "fatal", "critical", "conflict", "panic", "except", "traceback", "interrupt"),
    *("not ", "n't", "unable", "denied", "refused", "no such", "timed out", "invalid", "abort"),
    *("reject", "memory", "killed", "fault", "dumped", "exit", "undefined", "expect", "***"),
    *("\ne: ", "line ", ") ", *"✗✘✖✕×❌"),
)
"""A prefilter: every line that has a sign holds one of these words or a line number.

Searching for them is far quicker than matching `_SIGN` on each line.
"""
_BODY = OVERLAP // 4


class ErrorLine(NamedTuple):
    offset: int
    failure: Failure
    is_of_shell: bool = False
    is_of_program: bool = False


class Signs:
    def __init__(self) -> None:
        self.found: dict[str, dict[Failure, int]] = defaultdict(dict)
        """For each sign, its first failures and their offsets in the log."""
        self.last: dict[str, int] = defaultdict(lambda: -1)
        self.errors: list[ErrorLine] = []
        """The lines that surely show an error.

        Once the list is full, a new one replaces the last.
        """
        self._explained: Counter[str] = Counter()
        self._guesses: list[Failure] = []
        self._covered = 0

    @property
    def last_sure(self) -> int:
        return max(self.last[sign] for sign in (*_SURE, "echo"))

    def read(self, text: str, end: int, offset: int) -> None:
        guesses: deque[re.Match[str]] = deque(maxlen=3)
        for told in lines_like(_SHELL_ERROR).finditer(text):
            if told.start() < end:
                self._note_error(
                    offset + told.start(), Failure("", _line_at(text, told.start())), True
                )
        for told in lines_like(_PROGRAM_ERROR).finditer(text):
            known = lines_like(_SIGN).match(text, told.start())
            if told.start() < end and not (known and known.lastgroup in (*_SURE, "echo")):
                said = Failure("", _line_at(text, told.start()))
                self._note_error(offset + told.start(), said, is_of_program=True)
        for start in _candidate_lines(text, end):
            line = lines_like(_SIGN).match(text, start)
            if not line or (sign := str(line.lastgroup)) == "harmless":
                continue
            self.last[sign] = offset + start
            if offset + start < self._covered and sign not in ("test", "diagnostic", "listed"):
                continue
            if sign == "hint":
                guesses.append(line)
            elif self._explained[sign] < 2 * MAX_FAILURES:
                self._explained[sign] += 1
                failure, stop = _explain(line)
                self.found[sign].setdefault(failure, offset + start)
                self._covered = offset + stop if sign in _SURE else self._covered
                if sign in (*_SURE, "echo"):
                    self._note_error(offset + start, failure)
            elif sign in _SURE:
                self._note_error(offset + start, Failure("", _line_at(text, start)))
        self._guesses = [*self._guesses, *(_explain(line)[0] for line in guesses)][-3:]

    def _note_error(
        self, offset: int, failure: Failure, is_of_shell: bool = False, is_of_program: bool = False
    ) -> None:
        self.errors[_MAX_ERRORS:] = [ErrorLine(offset, failure, is_of_shell, is_of_program)]

    def failures(self, has_failed_tests: bool) -> list[Failure]:
        """Returns the failures, ordered by how reliable their sign is, the most reliable first.

        Weak signs count only if there is no sure one.
        """
        listed = [f for f in self.found["listed"] if f.why and has_failed_tests]
        sure = listed or [failure for sign in _SURE for failure in self.found[sign] if failure.why]
        causes = sure or [*self.found["position"], *self._guesses, *self.found["test"]]
        # A message that is repeated in more or less detail is one failure.
        kept: list[Failure] = []
        for cause in causes:
            same_place = (sorted((k.why, cause.why)) for k in kept if k.where == cause.where)
            if not any(longer.startswith(shorter) for shorter, longer in same_place):
                kept.append(cause)
        echoes = [echo for echo in self.found["echo"] if echo.where or not sure]
        return [*kept, *echoes[:1]][:MAX_FAILURES]


def _line_at(text: str, newline: int) -> str:
    return text[newline + 1 : newline + MAX_CHARACTERS].partition("\n")[0].strip()


def _candidate_lines(text: str, end: int) -> list[int]:
    """Returns the offset of the newline before each line that may hold a sign."""
    lowered = text.replace("İ", "i").lower()  # no other letter changes its length
    starts = {text.rfind("\n", 0, m.start()) for m in re.finditer(r"[:(](?<=[a-z].)\d", text)}
    for word in _PREFILTER_WORDS:
        position = lowered.find(word)
        while position >= 0:
            starts.add(text.rfind("\n", 0, position + 1))
            position = text.find("\n", position + 1)
            position = lowered.find(word, position) if position >= 0 else -1
    return sorted(start for start in starts if 0 <= start < end)


def _explain(line: re.Match[str]) -> tuple[Failure, int]:
    """Returns the failure that starts at a matched line, and the offset where its text ends."""
    text, start = line.string, line.start()
    head = text[start + 1 : start + _BODY].partition("\n")[0]
    stop = start + 1 + len(head)
    following = text[stop : stop + _BODY]
    indent = len(head) - len(head.lstrip())
    deeper = rf"\n+(?:[ \t]{{{indent + 1},}}\S|Caused by|\d*+ *+\|).*"
    if name := line["name"] or line["name2"] or line["name3"]:
        name = re.sub(r" [(\[][<\d. ]+ ?m?s[)\]]$", "", name)
        # Text after the last entry in a list of failed tests does not belong to that test.
        above = lines_like(_SIGNS["test"]).match(text, max(0, text.rfind("\n", 0, start)))
        is_listed = above and above.start() < start and not re.match(deeper, following)
        is_listed = is_listed and not head.startswith("#")
        body = "" if is_listed else _test_body(following)
        failure = explain(name, body)
        return failure if failure.why else explain_elsewhere(name, text, start), stop + len(body)
    if head.lstrip().startswith("Traceback"):
        form = rf"(?:{deeper})*(?:\n.*)?"
    else:
        form = r"(?:\n+.+)?" * head.endswith(":") + f"(?:{deeper})*"
    own = block[0] if (block := re.match(form, following)) else ""
    before = text[max(0, start - 1000) : start].split("\n")[:0:-1][:5]
    after = following.split("\n")[: 20 if line["crash"] else 4]
    nearby = [] if line["echo"] or line["hint"] else [*after, *before]
    return explain_line(head, own.split("\n"), nearby), stop + len(own)


def _test_body(following: str) -> str:
    tally = r".{0,30}(?:\b\d+ (?:\w+ )?(?i:pass|fail)|[Ff]ailed:? +\d)"
    ends = rf"{PASSING}|{_SIGNS['test']}|{_SIGNS['listed']}|=== |\[[-=]{{5}}|{tally}|\S*make\S*: "
    end = lines_like(ends).search(following)
    return following[: end.start() if end else None]


def explain_elsewhere(name: str, text: str, position: int) -> Failure:
    """Finds a failed test's details, for tools that print them apart from the list of failures."""
    start, end = max(0, position - OVERLAP), position + OVERLAP
    mentions = re.compile(rf"{re.escape(name)}[^\w\n]*$", re.M).finditer(text, start, end)
    for mention in islice(mentions, 5):
        body = _test_body(text[mention.end() : mention.end() + _BODY]).split("\n\n\n")[0]
        is_own = mention.start() > position and "\n" not in text[position + 1 : mention.start()]
        if not is_own and (failure := explain(name, body)).why:
            return failure
    return explain(name, "")
