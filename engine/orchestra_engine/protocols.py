"""What a model and an encoder must offer. Both work under asyncio and trio."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from orchestra_engine.completion import Chunk, Completion, Reading
from orchestra_engine.errors import ModelError
from orchestra_engine.request import ReadRequest, Request

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a model can do beyond chat, JSON Schema and tools. The rest is an `UnsupportedError`."""

    context_window: int | None = None
    grammars: bool = False
    """Output follows a `Regex`, `Choices` or `JsonSchema` by construction."""
    opening: bool = False
    reads: bool = False
    fill_in_middle: bool = False
    canvas: bool = False
    denoises: bool = False
    """It is a diffusion model, and not a causal one that judges drafts."""
    small: bool = False
    """It suits only simple tasks, so agents give it short prompts and check what it writes."""


class Model(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def provider(self) -> str:
        """The `gen_ai.provider.name` of its spans."""

    async def load(self) -> Capabilities:
        """Loads the model once. `stream` and `read` call this on first use."""

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """The last chunk holds the completion. Closing the generator cancels the request."""

    async def read(self, request: ReadRequest) -> Reading: ...

    async def aclose(self) -> None: ...


class EmbeddingModel(Protocol):
    @property
    def name(self) -> str: ...

    async def embed(
        self, texts: Sequence[str], *, role: Literal["query", "passage"] = "passage"
    ) -> NDArray[np.float32]:
        """Returns a unit vector for each text, as an array of shape [texts, width]."""


class Encoder(EmbeddingModel, Protocol):
    """A small bidirectional network. Concurrent calls share its batches."""

    async def load(self) -> None:
        """Loads the weights once. `embed` and `score` call this on first use."""

    async def score(self, pairs: Sequence[tuple[str, str]]) -> list[dict[str, float]]:
        """Returns a cross-encoder's logits for each pair, keyed by its labels in lower case."""


async def collect(stream: AsyncGenerator[Chunk, None]) -> Completion:
    """The completion that ends a stream."""
    async with aclosing(stream):
        async for chunk in stream:
            if chunk.completion is not None:
                return chunk.completion
    raise ModelError("The model's stream ended without a completion. Try the request again.")
