"""What an MCP server offers, in the protocol's own JSON."""

from __future__ import annotations

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeAlias

from orchestra_engine.errors import InputError, OrchestraError

Json: TypeAlias = dict[str, Any]
Progress: TypeAlias = Callable[[float, float | None, str | None], Awaitable[None]]

logger = logging.getLogger("orchestra.mcp")


class Toolset(ABC):
    instructions: str
    definitions: list[Json]
    announce: Callable[[], Coroutine[Any, Any, None]] | None = None
    """Tells the client that the definitions have changed."""

    async def listing(self) -> list[Json]:
        return self.definitions

    @abstractmethod
    def running(self) -> AbstractAsyncContextManager[object]:
        """The context within which tools may be called."""

    @abstractmethod
    async def _call(self, name: str, arguments: Json, progress: Progress) -> Json: ...

    async def call(self, name: str, arguments: Json, progress: Progress) -> Json:
        """Calls a tool, and returns any failure as an error result.

        The calling model can then read the failure and correct its call.
        """
        names = [definition["name"] for definition in self.definitions]
        try:
            if name not in names:
                raise InputError(f"There is no tool {name!r:.80}. Choose from {', '.join(names)}.")
            return await self._call(name, arguments, progress)
        except (OrchestraError, TimeoutError) as error:
            message = str(error)
        except Exception as error:  # a bug's text may hold secrets
            logger.exception("The tool %s failed.", name)
            message = f"The tool failed with {type(error).__name__}. See the server's log."
        return {"content": [_text(message)], "isError": True}


def json_result(value: Json) -> Json:
    """Builds a result that holds `value` both as text and as structured content.

    Some clients show the model one, and some the other.
    """
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return {"content": [_text(text)], "structuredContent": value}


def _text(text: str) -> Json:
    return {"type": "text", "text": text.encode(errors="replace").decode()}
