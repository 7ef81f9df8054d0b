"""The simple commands of a shell script, and how they are joined. Nothing is run."""

from __future__ import annotations

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_NESTING = 3

READERS = ("cat", "head", "tail", "nl", "sed", "less", "bat", "open", "goto", "scroll_down")
_INSPECTORS = (
    *("grep", "egrep", "rg", "ag", "find", "fd", "ls", "tree", "wc", "pwd", "which", "echo"),
    *("sort", "uniq", "cut", "find_file", "search_dir", "search_file", "true", "printf", "sleep"),
    "test",
)
_SETUP = ("", "export", "source", ".", "set", "tee", "mkdir", "rm", "cp", "mv", "touch", "chmod")
_BASH = Language(tree_sitter_bash.language())
_OPERATORS = ("&&", "||", "|", "|&", "&")
_BRANCHES = ("if_statement", "for_statement", "while_statement", "case_statement")
_GROUPS = (*_BRANCHES, "subshell", "compound_statement", "negated_command", "command_substitution")
_CONTAINER = "-e -u -w -v -p -f --env --user --workdir --volume --name --network --platform"
_WRAPPERS = (
    # Commands that run another command. Each has its words, its options that take a value, and its
    # number of operands.
    ("sudo|doas|env|nice|time|exec|nohup|stdbuf|xvfb-run|cross-env|rtk( proxy)?", "-u -g -n -C", 0),
    ("orchestra triage(?=.* -- )", "--max-words --command --exit-code", 0),
    ("g?timeout", "-s -k", 1),
    ("npx|bunx|uvx|bun x|(npm|pnpm|yarn|bundle|mise) (exec|dlx)", "-p --package --from --with", 0),
    (
        "(uv|poetry|pipenv|pdm|pipx|pixi|conda|mamba|micromamba|coverage) run",
        "-n -p -e --name --extra --with --group --python --project --directory --package --source",
        0,
    ),
    (
        r"(docker|podman)([ -]compose( -[fp] \S+)*)? (exec|run)|kubectl exec",
        f"{_CONTAINER} -n -c --env-file --entrypoint",
        1,
    ),
    (r"(python|pypy)[\d.]*( -[BuI]| -[WX] ?\S+)* -m", "", 0),
)
_WRAPPER = re.compile("|".join(f"(?P<w{i}>(?:{row[0]}) )" for i, row in enumerate(_WRAPPERS)))


@dataclass(eq=False)
class Command:
    words: list[str] = field(default_factory=list)
    """The command's words, unquoted and without wrappers such as `sudo`, `X=1` and `uv run`."""
    folder: str = ""
    written: list[tuple[str, bool]] = field(default_factory=list)
    """Each redirection's target, and whether it appends."""
    stdin: str = ""
    operator: str = ";"
    """The operator that joins it to the next command."""
    is_piped: bool = False
    """Whether it reads the output of the command before."""
    is_conditional: bool = False
    is_masked: bool = False
    """Whether the script can exit with 0 although this command failed."""

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0]) if self.words else ""

    @property
    def operands(self) -> list[str]:
        return [word for word in self.words[1:] if word and not word.startswith("-")]

    @property
    def line(self) -> str:
        return " ".join((self.program, *self.words[1:]))[:2000]


def git_operands(command: Command) -> list[str]:
    """Returns a git command's subcommand and operands, or an empty list for another program."""
    words = command.words if command.program == "git" else []
    return [w for before, w in pairwise(words) if w[:1] != "-" and before not in ("-C", "-c")]


def is_inspection(command: Command) -> bool:
    return (
        command.program in (*READERS, *_INSPECTORS)
        or (command.program == "xargs" and "grep" in command.words)
        or git_operands(command)[:1] in (["diff"], ["log"], ["show"])
    )


def is_active(command: Command) -> bool:
    """Whether a command does more than inspect files or set up the shell."""
    return not is_inspection(command) and command.program not in _SETUP


def split_commands(script: str, folder: str = "", depth: int = 0) -> list[Command]:
    """Splits a script into its simple commands, in the order written.

    A `cd` is left out, and sets the `folder` of the commands after it.
    """
    parsed = _parse(script)
    options = " ".join(command.line for command in parsed if command.program == "set")
    is_strict, is_masked = bool(re.search(r" -\w*e", options)), False
    for command, following in reversed([*pairwise([*parsed, Command()])]):
        if command.operator in (";", "&"):
            is_masked = command.operator == "&" or (bool(following.words) and not is_strict)
        hides = command.operator == "|" and "pipefail" not in options
        is_masked |= command.operator == "||" and following.program != "exit"
        command.is_masked |= is_masked or hides
        following.is_piped = command.operator == "|"
        following.is_conditional |= command.operator == "||"
    commands = []
    for command in parsed:
        command.words, command.folder = _unwrapped(command.words), folder
        if command.program in ("cd", "pushd"):
            folder = resolve(folder, next(iter(command.operands), "~"))
        elif depth < MAX_NESTING and (inner := _script_of(command, depth)):
            commands += inner
        elif command.words or command.written:
            commands.append(command)
    return commands


def _script_of(shell: Command, depth: int) -> list[Command]:
    """Returns the commands that `bash -c SCRIPT` or `bash <<EOF` runs."""
    if shell.program not in ("bash", "sh", "zsh"):
        return []
    given = (word for flag, word in pairwise(shell.words) if re.fullmatch(r"-\w*c", flag))
    inner = split_commands(next(given, shell.stdin), shell.folder, depth + 1)
    for command in inner:
        command.is_masked |= shell.is_masked
        command.is_conditional |= shell.is_conditional
    if inner:
        inner[-1].operator = shell.operator
        inner[-1].written += shell.written
    return inner


def resolve(folder: str, path: str) -> str:
    return posixpath.normpath(path if path.startswith(("~", "$")) else posixpath.join(folder, path))


def _parse(script: str) -> list[Command]:
    """Parses a script into a flat list of commands.

    The tree is walked in source order, since the grammar groups `a && b >f | c` differently from
    bash.
    """
    commands: list[Command] = []
    groups: list[tuple[str, int, int]] = []
    root = Parser(_BASH).parse(script.encode(errors="replace")).root_node
    stack: list[Node | tuple[str, int]] = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, tuple):
            groups.append((*node, len(commands)))
        elif node.type == "command":
            words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
            commands.append(Command([_word(word) for word in words]))
            stack += reversed(node.children_by_field_name("redirect"))
        elif node.type == "test_command":
            commands.append(Command(["test"]))
        elif node.type in _OPERATORS and commands:
            commands[-1].operator = node.type.replace("|&", "|")
        elif node.type == "file_redirect":
            _redirect(node, commands)
        elif node.type not in ("function_definition", "heredoc_body"):
            if node.type == "heredoc_redirect" and commands:
                body = (_text(child) for child in node.children if child.type == "heredoc_body")
                commands[-1].stdin = "".join(body)
            elif node.type == "redirected_statement" and not node.child_by_field_name("body"):
                commands.append(Command())
            elif node.type in _GROUPS:
                stack.append((node.type, len(commands)))
            stack += reversed(node.children)
    for kind, start, end in groups:
        is_plain = kind in ("subshell", "compound_statement")
        for command in commands[start:end]:
            command.is_conditional |= kind in _BRANCHES
            command.is_masked |= not is_plain or commands[end - 1].operator in ("|", "||", "&")
    return commands


def _redirect(node: Node, commands: list[Command]) -> None:
    operator = next((child.type for child in node.children if not child.is_named), "")
    target, *words = [_word(word) for word in node.children_by_field_name("destination")] or [""]
    if commands:
        commands[-1].words += words
        if operator in (">", ">>", ">|", "&>", "&>>") and _text(node) != "2>/dev/null":
            commands[-1].written.append((target, ">>" in operator))


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _word(node: Node) -> str:
    text = _text(node)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "string":
        return re.sub(r'\\(["\\$`])', r"\1", text[1:-1])
    try:
        return " ".join(shlex.split(text)) if re.search(r"""['"\\]""", text) else text
    except ValueError:
        return text


def _unwrapped(words: list[str]) -> list[str]:
    for _ in range(2 * MAX_NESTING):
        wrapper = words and _WRAPPER.match(Command(words[:12]).line)
        if not wrapper:
            break
        _, valued, operands = _WRAPPERS[int(str(wrapper.lastgroup)[1:])]
        start = wrapper[0].count(" ")
        while start < len(words):
            if words[start].startswith("-") or re.match(r"\w+=", words[start]):
                start += words[start] in valued.split()
            elif operands:
                operands -= 1
            else:
                break
            start += 1
        words = words[start:] or words[:1]
    return words
