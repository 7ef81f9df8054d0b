"""Splits a shell script into simple commands, without running anything."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from posixpath import basename

_TOKEN = re.compile(
    r"""(?P<space>[ \t\r]+|\\\r?\n|\#[^\n]*)
    |(?P<redirect>(?:\d?<<<|<<-?|&>>?|\d?>&|\d?>>|\d?>\|?|\d?<))
    |(?P<joint>&&|\|\||[;&|()\n])
    |(?P<word>(?:\$\([^()]*\)|[^\s'"\\;&|<>()]|\\.|'[^']*'|"(?:[^"\\]|\\.)*+")++)
    |(?P<other>.)""",
    re.X | re.S,
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)""", re.S)
_PREFIX = re.compile(
    r"\w+=.*|sudo|env|time|command|exec|nohup|nice|timeout|npx|bunx|xvfb-run|\d+[smh]?|-.*"
    r"|do|then|else|if|while|!|\{",
    re.S,
)
_RUNNERS = ("uv", "poetry", "pipenv", "pdm", "hatch", "conda", "bundle", "pnpm")
_CONDITIONS = ("if", "for", "while", "case")


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    """Unquoted, and without prefixes such as `sudo`, `X=1` and `uv run`."""
    written: list[tuple[str, bool]] = field(default_factory=list)
    """Each redirection's target, and whether it appends."""
    stdin: str = ""
    is_piped: bool = False
    """Whether it reads the output of the command before."""
    is_conditional: bool = False

    @property
    def program(self) -> str:
        return basename(self.words[0]) if self.words else ""

    @property
    def operands(self) -> list[str]:
        return [word for word in self.words[1:] if word and not word.startswith("-")]


def split_commands(script: str, depth: int = 0) -> list[Command]:
    commands = [Command()]
    heredocs: list[tuple[Command, str]] = []
    redirect, position = "", 0
    while token := _TOKEN.match(script, position):
        position, text, command = token.end(), token[0], commands[-1]
        if token.lastgroup == "redirect":
            redirect = text
        elif token.lastgroup == "word":
            word = _QUOTED.sub(_unquote, text)
            if redirect in ("<<", "<<-"):
                heredocs.append((command, word))
            elif ">" in redirect and not redirect.endswith("&"):
                command.written.append((word, ">>" in redirect))
            elif not redirect:
                command.words.append(word)
            redirect = ""
        elif token.lastgroup == "joint":
            while text == "\n" and heredocs:
                reader, end = heredocs.pop(0)
                found = re.compile(rf"^[ \t]*{re.escape(end)}\s*?$", re.M).search(script, position)
                stop, after = found.span() if found else (len(script), len(script))
                reader.stdin, position = script[position:stop], after
            opens_block = bool(command.words) and command.words[0] in _CONDITIONS
            is_conditional = text == "||" or opens_block or command.is_conditional
            commands.append(Command(is_piped=text == "|", is_conditional=is_conditional))
            redirect = ""
    return [inner for command in commands for inner in _unwrap(command, depth)]


def _unquote(match: re.Match[str]) -> str:
    if match[2] is not None:
        return re.sub(r'\\(["\\$`])', r"\1", match[2])
    return match[1] if match[1] is not None else match[3]


def _unwrap(command: Command, depth: int) -> list[Command]:
    words, start = command.words, 0
    while start < len(words):
        if words[start] in _RUNNERS and words[start + 1 : start + 2] in (["run"], ["exec"]):
            is_script = words[start : start + 2] == ["pnpm", "run"]
            if is_script:
                break
            start += 2
        elif _PREFIX.fullmatch(words[start]):
            start += 1
        else:
            break
    command.words = words = words[start:]
    if command.program in ("bash", "sh", "zsh") and depth < 3:
        flag = next((i for i, word in enumerate(words[:-1]) if re.fullmatch(r"-\w*c", word)), 0)
        if flag or command.stdin:
            inner = split_commands(words[flag + 1] if flag else command.stdin, depth + 1)
            return [*inner, Command(written=command.written)] if command.written else inner
    return [command] if words or command.written else []
