"""The hybrid index over documents, for retrieval-augmented answers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from orchestra_agents.context import Context, Rung
from orchestra_agents.retrieval.index import Entry, HybridIndex
from orchestra_agents.retrieval.query_agent import QueryAgent
from orchestra_agents.retrieval.text import MAX_QUERY_CHARACTERS, head_and_tail
from orchestra_agents.retrieval.vectors import DEFAULT_EMBEDDER
from orchestra_engine.errors import InputError

PASSAGE_CHARACTERS = 700
MAX_PASSAGES = 200_000
_BREAKS = [re.compile(pattern) for pattern in (r"\n\s*\n", r"[.!?]\s|[。！？]", r"\n", r"\s")]


class PassageLookupInput(BaseModel):
    """A query, and how many passages to find."""

    model_config = ConfigDict(extra="forbid")

    query: Annotated[str, Field(max_length=MAX_QUERY_CHARACTERS)]
    k: Annotated[int, Field(ge=1, strict=True)] = 4


class Passage(BaseModel):
    """A piece of one of the documents, with its score for the query."""

    source: str
    start: int
    """`text` is the document from this character on."""
    text: str
    score: float


class PassageLookupOutput(BaseModel):
    """The passages that match the query best."""

    passages: list[Passage]
    """Best first."""
    rung: Rung
    notes: list[str] = []


@dataclass(frozen=True, kw_only=True)
class _Span(Entry):
    source: str
    start: int


class PassageLookup(QueryAgent[PassageLookupInput, PassageLookupOutput]):
    """Finds the passages of named documents that bear on a query."""

    name = "passage-lookup"
    description = "Finds the passages of documents that answer a question."
    query_type = PassageLookupInput

    def __init__(
        self,
        documents: Mapping[str, str] | None = None,
        *,
        rerank: bool = False,
        embedder: str = DEFAULT_EMBEDDER,
    ) -> None:
        if not isinstance(documents, Mapping | None):
            raise InputError(
                f"The documents are a {type(documents).__name__}. Give a dict of texts by name."
            )
        self._rerank = rerank
        self._embedder = embedder
        self._documents: dict[str, list[_Span]] = {}
        self._count = 0
        self._indexed: tuple[list[_Span], HybridIndex] | None = None
        for source, text in (documents or {}).items():
            self.add(source, text)

    def add(self, source: str, text: str) -> None:
        """Add a document, or replace the one of that name."""
        if not (isinstance(source, str) and isinstance(text, str)):
            raise InputError(
                f"The document {source!r:.60} is a {type(text).__name__}. Give a name and a text."
            )
        spans = [_Span(passage, source=source, start=start) for start, passage in split(text)]
        count = self._count + len(spans) - len(self._documents.get(source, ()))
        if count > MAX_PASSAGES:
            raise InputError(
                f"The index would hold {count:,} passages, over its limit of {MAX_PASSAGES:,}. "
                "Split the documents between indexes."
            )
        self._documents[source], self._count, self._indexed = spans, count, None

    def remove(self, source: str) -> None:
        self._count -= len(self._documents.pop(source))
        self._indexed = None

    async def run(self, ctx: Context, input: PassageLookupInput | str, /) -> PassageLookupOutput:
        input = self.parse(input)
        if not (self._count and input.query.strip()):
            return PassageLookupOutput(passages=[], rung="exact")
        if self._indexed is None:
            spans = [span for spans in self._documents.values() for span in spans]
            self._indexed = spans, HybridIndex(spans)
        spans, index = self._indexed
        wordings = [head_and_tail(input.query)]
        search = await index.search(ctx, wordings, input.k, embedder=self._embedder)
        hits = await index.rerank(ctx, wordings, search) if self._rerank else search.hits
        found = [(spans[hit.position], hit.score) for hit in hits[: input.k] if hit.score > 0]
        rung: Rung = "exact" if search.hits[0].similarity is None else "encoder"
        ctx.annotate(rung=rung, passages=len(spans))
        return PassageLookupOutput(
            passages=[
                Passage(source=span.source, start=span.start, text=span.text, score=score)
                for span, score in found
            ],
            rung=rung,
            notes=search.notes,
        )


def split(text: str) -> Iterator[tuple[int, str]]:
    """Splits a text into passages, and yields each with its offset.

    A passage ends at a paragraph break if possible, and otherwise after a sentence or a word.
    """
    start = 0
    while start < len(text):
        end = start + PASSAGE_CHARACTERS
        if end < len(text):
            earliest = start + PASSAGE_CHARACTERS // 3
            breaks = ([m.end() for m in kind.finditer(text, earliest, end)] for kind in _BREAKS)
            end = next(filter(None, breaks), [end])[-1]
        piece = text[start:end]
        if piece.strip():
            yield start + len(piece) - len(piece.lstrip()), piece.strip()
        start = end
