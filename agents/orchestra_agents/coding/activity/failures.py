"""The place and cause of a failure, quoted from the lines that report it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

from orchestra_agents.coding.activity.report import Failure

MAX_CAUSE_LINES = 6
MAX_CHARACTERS = 400

PLACE = (
    r"(?:(?:[A-Z]:\\)?[\w@./\\+~-]{0,200}?(?:\w\.[A-Za-z]\w{0,9}|[a-z]file))"
    r"(?::\d+(?::\d+)?|\(\d+(?:, ?\d+)?\)|:\[\d+,\d+\]|:? ?(?:on )?line \d+)"
)
EXCEPTION = r"(?:[\w$]+(?:\.|::|\\))*\w*(?:Error|Exception|Failure|Interrupt|Exit|Fault)\b"
_PLACES = re.compile(rf'File "[^"\n]+", line \d+|(?<![\w@.\\+~-])(?<![\w.]/)(?<!//){PLACE}')
_LIBRARY = re.compile(
    r"(?:site|dist)-packages|node_modules|node:|\bext:|/lib/python|<frozen|/rustc/|/\.cargo/|/gems/"
    r"|/usr/(?:include|lib|share)|/src/(?:runtime|testing|reflect)/|/pkg/mod/|/vendor/|https?://"
    r"|at (?:[\w.@]*/+)?(?:javax?|jdk|sun|kotlin|junit|org\.(?:junit|opentest4j|assertj|apache"
    r"|gradle|hamcrest|mockito|springframework))\."
)
_FRAME = re.compile(
    r"\s*+(?:at:? .*[\d)>](?: \{)?$|File \"|[❯›#] \S*(?: \S+)?:\d|from \S+:\d|goroutine \d"
    r"|(?i:stack(?: ?\w*trace)?):|#\d+ |\S+:\d+:in |\S+:\d+(?::\d+)?$|\.\.\. \d+ more)"
)
_DECORATION = re.compile(
    r"\s*+(?:>? *+\d*+ *+[|│╭]|\d+: |--> |[\W_]*$|(?:= )?(?i:note|help|hint): |Traceback \(|Use -v"
    r"|[-+] (?i:expected|received|actual)\b[-+ \w]*$|\+ +(?:where|and) |Full diff)"
)
_CARET = re.compile(r"\s*[~^]+\s*$")
_THROWN = re.compile(rf"\s*+(?:{EXCEPTION}(?: \[\w+\])?(?::|$)|panic: )")
_COMPARED = re.compile(r"(?i)\W*(?:expected|actual|received|got|want)\s*: *\S")
_FAILURE_WORDS = re.compile(
    r"(?i)error|expect|assert|fail|want|\bgot\b|panic|not\b|should|differ|!="
)


def explain(name: str, body: str, cause: str = "") -> Failure:
    """Finds the place and cause in a failed test's text. `cause` matches lines that may say why."""
    lines = body.split("\n")
    marked = re.findall(rf"(?m)^(?:{cause})", body) if cause else []
    said = _message_lines("\n".join(marked).split("\n") if marked else lines)
    thrown = (index for index, line in enumerate(said) if _THROWN.match(line))
    telling = (
        index
        for index, line in enumerate(said)
        if _FAILURE_WORDS.search(line) and not _FRAME.match(line)
    )
    start = 0 if marked else next(thrown, None)
    why = quote(said[next(telling, 0) if start is None else start :], lines)
    place = find_place(lines)
    name = " ".join(name.split()).rstrip(":")[:MAX_CHARACTERS]
    is_told = place in name or place in why
    return Failure(name if is_told else place if name in place else f"{name} {place}", why)


def quote(said: Sequence[str], lines: Sequence[str]) -> str:
    """Returns the error message up to its stack trace, after a chained error's root cause."""
    first, *rest = [*said, ""]
    rest = list(takewhile(lambda line: not _FRAME.match(line), rest))
    differences = [line for line in rest if re.match(r"\s*[-+]", line)]
    shown = [first, *(differences if len(rest) > MAX_CAUSE_LINES and differences else rest)]
    roots = [line for line in lines if re.match(r"\s*Caused by: \S", line) and line != first]
    compared = [line for line in lines if _COMPARED.match(line)][:2]
    is_compared = any(_COMPARED.match(line) or re.search("!=|==", line) for line in shown)
    shown = [*roots[-1:], *shown[:MAX_CAUSE_LINES], *([] if is_compared else compared)]
    text = " ".join(" ".join(dict.fromkeys(shown)).split()).removeprefix("Caused by: ")
    return text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}…"


def find_place(lines: Sequence[str]) -> str:
    """Returns the innermost position in the project's own code, which Python prints last."""
    own = (line for line in lines if not is_library(line) and not re.match(r"E  (?! *File)", line))
    places = [place[0] for line in own if (place := _PLACES.search(line.replace("file://", "")))]
    is_python = bool(places) and bool(re.search(r'\.py[":]', places[0]))
    return places[-is_python] if places else ""


def is_library(line: str) -> bool:
    """Whether a frame of a stack trace lies outside the project."""
    return bool(_LIBRARY.search(line))


def _message_lines(lines: Sequence[str]) -> list[str]:
    """Returns the message's lines, without source code, decoration or leading stack frames."""
    said: list[str] = []
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        is_source = _CARET.match(after) or (
            before.lstrip().startswith('File "') and line[:1] == " "
        )
        if not (is_source or _DECORATION.match(line) or (not said and _FRAME.match(line))):
            said.append(line)
    return said


def explain_line(head: str, block: Sequence[str], nearby: Sequence[str]) -> Failure:
    """Finds the place and cause from an error line, its continuation, and the lines nearby."""
    said = _message_lines(block)
    why = quote(said if head.lstrip().startswith("Traceback") else [head, *said], block)
    own = _PLACES.search(head)
    if own and own.start() < 10 and (message := why.partition(own[0])[2].lstrip(":- ")):
        # For an error in a library's template, a nearby "from" line shows the project's code.
        led = find_place([line for line in nearby if " from " in line]) if is_library(head) else ""
        return Failure(led or own[0], message)
    named = re.search(r"(?<![\w@./:-])[\w@./-]*\w\.[a-z]\w{0,4}(?![\w(/]|\.\w)", head)
    file = named[0] if named else ""
    pointers = [line for line in nearby if file in line and not re.search(r"\d[)\]]?: \w", line)]
    return Failure(find_place([head, *block]) or find_place(pointers) or file, why)
