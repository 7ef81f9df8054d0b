"""Runs the manual's examples, follows its links, and builds its site."""

import re
import subprocess
import sys

import pytest

from orchestra.cli import COMMANDS, dispatch
from scripts import reference
from tests.manual import FENCE, INTEGRATION_PAGES, PAGES, ROOT, Example, check, name

RUNNABLE = [
    page
    for page in PAGES
    if page not in INTEGRATION_PAGES and re.search(r"```(python|console)", page.read_text("utf-8"))
]


def prose(page):
    return re.sub(r"`[^`\n]*\]\([^`\n]*`", "", FENCE.sub("", page.read_text("utf-8")))


@pytest.mark.parametrize("page", RUNNABLE, ids=name)
def test_the_examples_print_what_is_shown(page, tmp_path):
    check(page, tmp_path)


@pytest.mark.parametrize(
    ("shown", "notes", "printed", "is_match"),
    [
        ("3 passed\n", "", "3 passed  \n", True),
        ("3 passed\n", "", "4 passed\n", False),
        ("3 passed\n", "", "3 passed\nTraceback\n", False),
        ("first\n...\nlast\n", "", "first\nsecond\nthird\nlast\n", True),
        ("first\n...\nlast\n", "", "first\nsecond\n", False),
        ("load 3 ms\n", "figures vary", "load 1.2 s\n", True),
        ("load 3 ms\n", "figures vary", "load 3 ms\ntimeout\n", False),
    ],
)
def test_only_what_is_marked_may_differ(shown, notes, printed, is_match):
    assert Example("", {}, shown, 0, notes).matches(printed) == is_match


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name)
def test_links_lead_somewhere_in_the_repository(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{target}#{anchor}"


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    paths = [p.relative_to(index.parent).as_posix() for p in index.parent.rglob("*.md")]
    assert [path for path in paths if f"({path})" not in prose(index)] == ["README.md"]


def test_the_site_builds_with_no_broken_link(tmp_path):
    """mkdocs.yml is strict, so a missing page or anchor fails the build."""
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    pages = {path: path.read_text("utf-8") for path in tmp_path.rglob("index.html")}
    assert "builds.py" in pages[tmp_path / "tutorials" / "pipeline" / "index.html"]
    assert [path for path, html in pages.items() if "<p>```" in html] == []


def test_the_reference_is_what_the_code_says():
    stale = [name(p) for p, text in reference.pages().items() if p.read_text("utf-8") != text]
    assert stale == [], "Run `python -m scripts.reference`."


@pytest.mark.parametrize("command", COMMANDS)
def test_documented_flags_exist(command, capsys):
    texts = [page.read_text("utf-8") for page in PAGES if page.parent.name != "reference"]
    lines = [line for text in texts for line in text.replace("\\\n", "").split("\n")]
    uses = [use for line in lines for use in re.findall(rf"orchestra {command}\b([^`|#]*)", line)]
    assert uses
    for use in uses:
        has_subcommand = command in ("trace", "hook", "approvals") and use[1:2].isalpha()
        assert dispatch([command, *use.split()[:has_subcommand], "--help"]) == 0
        offered = capsys.readouterr().out
        assert [flag for flag in re.findall(r" (--[a-z-]+)", use) if flag not in offered] == []
