"""A set of tools by name, and its index."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from orchestra_agents.retrieval.index import Entry, HybridIndex
from orchestra_agents.text.words import first_words, sentences, spell_out
from orchestra_agents.tool_lookup.tool import Tool, ToolLike, as_tool
from orchestra_engine.errors import InputError

MAX_TOOLS = 100_000
MAX_INDEXED_CHARACTERS = 4000
MAX_HEADING_CHARACTERS = 300
LINE_WORDS = 24
MAX_ENUM_VALUES = 8

_QUOTES = "`'\"“”‘’"
_TOKEN = re.compile(r"\w+(?:[./:-]+\w+)*")
_LOOKS_LIKE_CODE = re.compile(r"[_./:]|[a-z][A-Z]")


@dataclass(frozen=True)
class Snapshot:
    """A fixed view of a catalogue, which a search keeps using while the catalogue changes."""

    tools: list[Tool]
    index: HybridIndex

    def named_in(self, query: str) -> list[int]:
        """The positions of the tools that a query names exactly.

        A name that is also a word, such as `search`, counts only as the whole query, in
        backticks, or before `(` or "tool".
        """
        whole = query.strip().removesuffix("()").strip(_QUOTES)
        if found := self._positions.get(whole) or self._positions.get(whole.casefold()):
            return [index for index in found if self.tools[index].name == whole] or found
        return [
            index
            for token in _TOKEN.finditer(query)
            if _LOOKS_LIKE_CODE.search(token[0])
            or query.startswith(("`", "(", " tool"), token.end())
            for index in self._positions.get(token[0], ())
        ]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for index, tool in enumerate(self.tools):
            for name in {tool.name, tool.name.casefold(), tool.own_name, tool.own_name.casefold()}:
                positions[name].append(index)
        return dict(positions)


class ToolCatalog(Mapping[str, Tool]):
    """Tools by name. After a change, the next lookup embeds only the tools that changed."""

    def __init__(self, tools: Iterable[ToolLike] = ()) -> None:
        if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable):
            raise InputError(f"The tools are a {type(tools).__name__}. Give a list of tools.")
        self._items: dict[str, tuple[Tool, Entry]] = {}
        self._snapshot: Snapshot | None = None
        self.add(*tools)

    def add(self, *tools: ToolLike) -> None:
        """Add tools, or replace those of the same names."""
        new: dict[str, Tool] = {}
        for tool in map(as_tool, tools):
            if new.setdefault(tool.name, tool) != tool:
                raise InputError(f"Two different tools are named {tool.name!r}. Rename one.")
        count = len(self) + sum(name not in self._items for name in new)
        if count > MAX_TOOLS:
            raise InputError(
                f"The catalogue would hold {count:,} tools, over its limit of {MAX_TOOLS:,}. "
                "Split it."
            )
        self._items.update((name, (tool, _entry(tool))) for name, tool in new.items())
        self._snapshot = None

    def remove(self, name: str) -> None:
        del self._items[name]
        self._snapshot = None

    def __getitem__(self, name: str) -> Tool:
        return self._items[name][0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def snapshot(self) -> Snapshot:
        if self._snapshot is None:
            items = list(self._items.values())
            index = HybridIndex([entry for _, entry in items])
            self._snapshot = Snapshot([tool for tool, _ in items], index)
        return self._snapshot


def _entry(tool: Tool) -> Entry:
    """Builds a tool's index entry.

    Parameters' names and choices are embedded. Their descriptions would blur the vector, so only
    BM25 matches those.
    """
    parameters = []
    for name, schema in tool.properties.items():
        options = schema["enum"][:MAX_ENUM_VALUES] if isinstance(schema.get("enum"), list) else []
        choices = f" ({', '.join(map(str, options))})" if options else ""
        parameters.append(spell_out(name) + choices)
    text = f"{spell_out(tool.name)}: {tool.description}"
    if parameters:
        text += f" Parameters: {'; '.join(parameters)}"
    notes = [str(schema.get("description", ""))[:100] for schema in tool.properties.values()]
    paragraph = re.split(r"\n\s*\n", tool.description.strip(), maxsplit=1)[0]
    return Entry(
        text[:MAX_INDEXED_CHARACTERS],
        " ".join(notes)[:MAX_INDEXED_CHARACTERS],
        f"{spell_out(tool.name)}: {paragraph[:MAX_HEADING_CHARACTERS]}",
    )


def one_line(tool: Tool) -> str:
    """Returns the first sentence of the tool's description, shortened, or else its name."""
    first = next(sentences(tool.description[:MAX_HEADING_CHARACTERS]), None)
    return " ".join(first_words(first.text, LINE_WORDS).split()) if first else spell_out(tool.name)
