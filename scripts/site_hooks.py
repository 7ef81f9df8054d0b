"""MkDocs hooks for the links that leave docs/, which work in the repository but not on a site."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
LINK_UP = re.compile(r"\[([^\]]+)\]\((\.\./[^)#]*)[^)]*\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    text = (ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "CHANGELOG.md", content=text))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """A link to source code becomes its words, followed by the path in the repository."""

    def rewrite(link: re.Match[str]) -> str:
        path = (ROOT / "docs" / page.file.src_uri).parent.joinpath(link[2]).resolve()
        if path.is_relative_to(ROOT.resolve() / "docs"):
            return link[0]
        if path.name == "CHANGELOG.md":
            return link[0].replace("../", "", 1)
        return f"{link[1]} (`{path.relative_to(ROOT.resolve()).as_posix()}`)"

    return LINK_UP.sub(rewrite, markdown)
