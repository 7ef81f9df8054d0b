"""Runs the Python examples of the README and the docs, and follows their links."""

import ast
import asyncio
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

from orchestra.cli import COMMANDS, dispatch

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*.md")]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=name)
def test_the_examples_run(page, small_model, tmp_path, monkeypatch):
    """A page's blocks share one module, and may await at the top level."""
    monkeypatch.setenv("ORCHESTRA_MODEL", small_model)
    monkeypatch.chdir(tmp_path)
    module, text = ModuleType("example"), page.read_text()
    monkeypatch.setitem(sys.modules, "example", module)
    with asyncio.Runner() as runner:
        for block in BLOCK.finditer(text):
            source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(result := eval(code, vars(module))):
                runner.run(result)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name(page) for page in PAGES[1:] if f"({name(page)})" not in readme] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_documented_flags_exist(command, capsys):
    lines = [line for page in PAGES for line in page.read_text().replace("\\\n", "").split("\n")]
    uses = [use for line in lines for use in re.findall(rf"orchestra {command}\b([^`|#]*)", line)]
    assert uses
    for use in uses:
        subcommand = (
            use.split()[:1] if command in ("trace", "approvals") and use[1:2].isalpha() else []
        )
        assert dispatch([command, *subcommand, "--help"]) == 0
        offered = capsys.readouterr().out
        assert [flag for flag in re.findall(r" (--[a-z-]+)", use) if flag not in offered] == []


def prose(page):
    return FENCED.sub("", page.read_text())
