"""The base class of local models: it loads an engine once, receives its output, and closes it."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import anyio
from anyio import to_thread
from pydantic import ValidationError

from orchestra_engine.completion import Chunk
from orchestra_engine.errors import InputError, ModelError, ModelLoadError, OrchestraError
from orchestra_engine.local.mailbox import Mailbox
from orchestra_engine.local.options import Options

if TYPE_CHECKING:
    from orchestra_engine.local.runner import ModelRunner

T = TypeVar("T")


class _Cancellable(Protocol):
    cancelled: bool


class _HasRunner(Protocol):
    runner: ModelRunner[Any]


EngineT = TypeVar("EngineT", bound=_HasRunner)


class EngineOwner(ABC, Generic[EngineT]):
    """A model in this process, whose engine loads on first use."""

    provider = "orchestra"

    def __init__(self, name: str, **options: Any) -> None:
        self.name = name
        try:
            self.options = Options(**options)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{fault['loc'][0]} is {fault['input']!r}. {fault['msg']}.") from error
        self._engine: EngineT | None = None
        self._loading = threading.Lock()

    async def engine(self) -> EngineT:
        return self._engine or await to_thread.run_sync(self._load, abandon_on_cancel=True)

    async def aclose(self) -> None:
        """Frees the weights. A later request loads them again."""
        engine, self._engine = self._engine, None
        if engine:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(engine.runner.close)

    async def _timed_engine(self) -> tuple[EngineT, float]:
        began, loaded = time.perf_counter(), self._engine is not None
        return await self.engine(), 0.0 if loaded else time.perf_counter() - began

    async def _receive(self, mailbox: Mailbox[T]) -> T:
        try:
            return await mailbox.receive()
        except OrchestraError:
            raise
        except Exception as error:
            raise ModelError(
                f"{self.name} failed on this request ({error!r}). Retry it."
            ) from error

    async def _run_job(
        self, engine: EngineT, job: _Cancellable, mailbox: Mailbox[Chunk], load_seconds: float
    ) -> AsyncGenerator[Chunk, None]:
        """Yields a job's chunks up to its completion. Closing the generator cancels the job."""
        try:
            engine.runner.submit([job])
            while (chunk := await self._receive(mailbox)).completion is None:
                yield chunk
        finally:
            job.cancelled = True
        timings = replace(chunk.completion.timings, load=load_seconds)
        yield replace(chunk, completion=replace(chunk.completion, timings=timings))

    @abstractmethod
    def _open(self) -> EngineT: ...

    def _load(self) -> EngineT:
        try:
            with self._loading:
                self._engine = self._engine or self._open()
                return self._engine
        except ModuleNotFoundError as error:
            raise ModelLoadError(
                f"A local model needs the package {error.name}. Install Orchestra with its "
                "`local` extra, or use the model `none` or NAME@URL."
            ) from error
