"""Outlines a stack trace: each exception, with the innermost frames of the program's own code."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from orchestra_agents.coding.activity.cleaning import clean
from orchestra_agents.coding.activity.failures import is_library
from orchestra_agents.summarizer.outline import OutlineLine, clip

MESSAGE_CHARACTERS = 200
FRAMES_SHOWN = 4

_PLACE = r"(?P<file>[^\s()]+?):(?:line )?(?P<line>\d+)(?::\d+)?"
_FRAME_FORMS = [
    re.compile(form)
    for form in (
        r'\s*File "(?P<file>[^"]+)", line (?P<line>\d+)(?:, in (?P<name>.+))?',  # Python
        r"\s+at (?P<name>[\w.$/<>`+\[\]-]+)\([^:()]*\)(?: ~?\[.*\])?",  # JVM and .NET, with no line
        rf"\s+at (?:async )?(?:(?P<name>[^(]+?) ?\((?:[^()]*\) in )?)?{_PLACE}\)?"
        r"(?: \{| ~?\[.*\])?",  # JavaScript, JVM, .NET and Rust
        rf"\s*(?:from )?{_PLACE}:in [`'](?P<name>[^']+)'(?:: (?P<message>.+))?",  # Ruby
        rf"\s+{_PLACE}(?: \+0x\w+)?",  # Go, whose name is on the line before
        rf"\s*#\d+ +(?:0x\w+ in )?(?P<name>[^\s(]+).* {_PLACE}",  # gdb and the sanitizers
        r"#\d+ (?P<file>\S+)\((?P<line>\d+)\): .*",  # PHP
    )
]
_CALL = re.compile(r"\s+\d+: +(?:0x\w+ - )?(\S+)|(?:created by )?([\w./*()\[\]-]+)\([^()]*\)")
_MESSAGE = re.compile(
    r"(?:Error|Exception|Interrupt)\b|\bpanic(?:ked)?\b"
    r"|^\s*(?:Caused by|fatal error|\[cause\])|ERROR:"
)
_CONNECTIVE = re.compile(
    r"Traceback \(most recent|During handling of|The above exception|stack backtrace:|goroutine \d"
    r"|\s*\.\.\. \d+ |\s*--- End of|note: run with|Stack trace:"
)


@dataclass
class _Frame:
    text: str
    is_own: bool


@dataclass
class _Raised:
    message: str = ""
    frames: list[_Frame] = field(default_factory=list)
    """Innermost first."""
    link: str = ""
    """In a Python traceback, the words that introduce the exception that led to this one."""


def is_trace(lines: list[str]) -> bool:
    """Whether the lines are mostly stack frames, each with perhaps a line of code or a name."""
    frames = sum(_frame(line) is not None for line in lines)
    own_lines = sum(
        not (_CONNECTIVE.match(line) or re.fullmatch(r"[\s~^]+", line)) for line in lines
    )
    return frames > 0 and own_lines <= 2 * frames + 6 and any(map(_MESSAGE.search, lines))


def trace_outline(text: str) -> Iterator[OutlineLine]:
    """Outlines the exception that surfaced, then its causes. The root cause weighs most."""
    lines = clean(text).split("\n")
    is_python = any(line.lstrip().startswith('File "') for line in lines)
    chain = [*_python_chain(lines)][::-1] if is_python else [*_chain(lines)]
    seen: set[str] = set()
    for index, raised in enumerate(chain):
        weight = 10 if index == len(chain) - 1 else 9 if index == 0 else 5
        message = clip(raised.message.strip().removeprefix("---> "), MESSAGE_CHARACTERS)
        if message not in seen:
            yield OutlineLine((chain[index - 1].link if index else "") + message, weight)
        seen.add(message)
        own = [frame for frame in raised.frames if frame.is_own] or raised.frames[:1]
        for depth, frame in enumerate([f for f in own if f.text not in seen][:FRAMES_SHOWN]):
            if frame.text not in seen:
                line = f"from {frame.text.partition(': ')[0]}" if depth else f"at {frame.text}"
                yield OutlineLine(line, weight - 1.5 - (3 + depth / 2 if depth else 0))
            seen.add(frame.text)


def _python_chain(lines: list[str]) -> Iterator[_Raised]:
    """Yields the exceptions of a Python traceback, root cause first.

    Python prints the innermost frame last, and the message after it.
    """
    raised = _Raised()
    for index, line in enumerate(lines):
        if line.startswith("During handling of") and not raised.frames:
            raised.link = "While handling "
        elif match := _frame(line):
            following = "".join(lines[index + 1 : index + 2])
            has_code = following.startswith("    ") and not _frame(following)
            raised.frames.insert(0, _describe(match, "", following if has_code else ""))
        elif raised.frames and line[:1].strip():
            parts = takewhile(lambda x: x and not _CONNECTIVE.match(x), lines[index : index + 3])
            raised.message = " ".join(parts)
            yield raised
            raised = _Raised(link="Caused by ")
    if raised.frames:
        yield raised


def _chain(lines: list[str]) -> Iterator[_Raised]:
    raised = _Raised()
    for before, line in zip(["", *lines], lines, strict=False):
        if match := _frame(line):
            raised.message = match.groupdict().get("message") or raised.message
            call = _CALL.fullmatch(before)
            raised.frames.append(_describe(match, call[1] or call[2] if call else "", ""))
        elif line.startswith("goroutine ") and raised.frames:
            break  # the first is the one that panicked
        elif _CONNECTIVE.match(line) or _CALL.fullmatch(line):
            continue
        elif _MESSAGE.search(line) and not line.lstrip().startswith(("throw ", "at ")):
            if raised.frames or line.lstrip().startswith(("Caused by", "--->")):
                yield raised
            raised = _Raised(line)
        elif raised.message and not raised.frames:
            raised.message = f"{raised.message} {line}"[: 2 * MESSAGE_CHARACTERS]
    yield raised


def _frame(line: str) -> re.Match[str] | None:
    return next(filter(None, (form.fullmatch(line[:400]) for form in _FRAME_FORMS)), None)


def _describe(match: re.Match[str], name: str, code: str) -> _Frame:
    parts = match.groupdict()
    name, file = parts.get("name") or name, parts.get("file") or ""
    text = " in ".join(filter(None, [file and f"{file}:{parts['line']}", name]))
    is_own = bool(file) and not is_library(match[0].replace("\\", "/"))
    return _Frame(f"{text}: {clip(code, 80)}" if code else text, is_own)
