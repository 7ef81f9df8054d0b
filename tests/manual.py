"""Follows a page of the manual as a reader would, in an empty folder beside `examples/`.

- A block with `title="NAME"` is saved as that file.
- Any other `python` block is saved and run. The `text` block after it is its standard output.
- In a `console` block, each `$` line is run, and what follows it is what the terminal shows.
- In an output, `...` stands for any text.

A comment on the line above a block changes that:

- `<!-- figures vary -->` compares only the words, for output that has times or ids.
- `<!-- keeps running -->` starts a server, and compares its first line.
- `<!-- repeat until shown -->` runs the command again until its output matches.

`python -m tests.manual PAGE ...` runs pages, and rewrites each output that does not match.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("examples/*.md")]
INTEGRATION_PAGES = [
    ROOT / "docs" / page for page in ("frameworks.md", "server.md", "tutorials/takeover.md")
]
"""These need other frameworks, listen on fixed ports, or train a model."""
FENCE = re.compile(
    r"^(?:<!-- (?P<notes>[^\n]*) -->\n)?(?P<fence>`{3,})(?P<language>\w*)(?P<options>[^\n]*)\n"
    r"(?P<body>.*?)^(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
COMMAND = re.compile(r"^\$ (?P<command>.*)\n(?P<shown>(?:(?!\$ ).*\n)*)", re.MULTILINE)


@dataclass
class Example:
    command: str
    files: dict[str, str]
    """What the page has had the reader save since the previous example."""
    shown: str
    offset: int
    """Where `shown` starts in the page."""
    notes: str

    def matches(self, printed):
        if "figures vary" in self.notes:
            return words(printed) == words(self.shown)
        pattern = ".*".join(map(re.escape, trimmed(self.shown).split("...")))
        return bool(re.fullmatch(pattern, trimmed(printed), re.DOTALL))


def words(text):
    """Leaves out numbers, ids, short units and the characters that draw bars."""
    return set(re.findall(r"\b[A-Za-z_]{3,}\b", text))


def trimmed(text):
    return "\n".join(line.rstrip() for line in text.strip("\n").rstrip().split("\n"))


def name(page):
    return str(page.relative_to(ROOT))


def examples(page):
    blocks, files = list(FENCE.finditer(page.read_text("utf-8"))), {}
    for block, after in zip(blocks, [*blocks[1:], None], strict=False):
        if title := re.search(r'title="([^"]+)"', block["options"]):
            files[title[1]] = block["body"]
        elif block["language"] == "python":
            assert after and after["language"] == "text", f"No output follows:\n{block['body']}"
            files["example.py"], notes = block["body"], after["notes"] or ""
            command = "python example.py 2>errors.txt || cat errors.txt"
            yield Example(command, files, after["body"], after.start("body"), notes)
            files = {}
        elif block["language"] == "console":
            for line in COMMAND.finditer(block["body"]):
                offset = block.start("body") + line.start("shown")
                yield Example(line["command"], files, line["shown"], offset, block["notes"] or "")
                files = {}
    assert not files, f"No command of {name(page)} uses {', '.join(files)}."


def follow(page, folder):
    """Yields each example with what it printed."""
    (folder / "examples").symlink_to(ROOT / "examples")
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    env |= {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}",
        "ORCHESTRA_DATA_DIR": str(folder / "data"),
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "COLUMNS": "100",
    }
    options = {"cwd": folder, "env": env, "encoding": "utf-8", "stdin": subprocess.DEVNULL}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with ExitStack() as servers:
        for example in examples(page):
            for file, text in example.files.items():
                (folder / file).write_text(text, "utf-8")
            if example.command.startswith("export "):
                env.update(pair.split("=", 1) for pair in shlex.split(example.command)[1:])
            elif "keeps running" in example.notes:
                server = subprocess.Popen(shlex.split(example.command), **options)
                servers.enter_context(server)
                servers.callback(server.terminate)
                yield example, server.stdout.readline()
            else:
                yield example, _run(example, options)


def _run(example, options):
    deadline = time.monotonic() + (600 if "repeat until shown" in example.notes else 0)
    while True:
        printed = subprocess.run(example.command, shell=True, timeout=280, **options).stdout
        if example.matches(printed) or time.monotonic() > deadline:
            return printed
        time.sleep(5)


def check(page, folder):
    for example, printed in follow(page, folder):
        assert example.matches(printed), (
            f"`{example.command}` printed:\n{printed}\n{name(page)} shows:\n{example.shown}"
        )


def update(page):
    with tempfile.TemporaryDirectory() as folder:
        stale = [
            (e, printed) for e, printed in follow(page, Path(folder)) if not e.matches(printed)
        ]
    text = page.read_text("utf-8")
    for example, printed in reversed(stale):
        output = f"{trimmed(printed)}\n" if printed.strip() else ""
        text = text[: example.offset] + output + text[example.offset + len(example.shown) :]
    page.write_text(text, "utf-8")
    for example, printed in stale:
        print(f"{name(page)}: `{example.command}` now shows:\n{printed}")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        update(Path(argument).absolute())
