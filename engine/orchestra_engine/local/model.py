"""The local engine as a `Model`. This module imports without the `local` extra."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
from anyio import to_thread
from pydantic import ValidationError

from orchestra_engine.completion import Chunk, Reading, Usage
from orchestra_engine.errors import InputError, ModelError, ModelLoadError, OrchestraError
from orchestra_engine.hub import DEFAULT_MODEL, require_file
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.mailbox import Mailbox
from orchestra_engine.local.options import Options
from orchestra_engine.protocols import Capabilities
from orchestra_engine.request import ReadRequest, Request

if TYPE_CHECKING:
    from orchestra_engine.local.engine import Engine

MAX_QUESTIONS = 1024
T = TypeVar("T")


class LocalModel:
    """A hub id or folder, run in this process. `options` are the fields of `Options`."""

    provider = "orchestra"

    def __init__(self, name: str = DEFAULT_MODEL, **options: Any) -> None:
        self.name = name
        try:
            self.options = Options(**options)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{fault['loc'][0]} is {fault['input']!r}. {fault['msg']}.") from error
        self._engine: Engine | None = None
        self._loading = threading.Lock()

    async def load(self) -> Capabilities:
        engine = await self.engine()
        return Capabilities(
            context_window=engine.window,
            grammars=True,
            opening=True,
            reads=True,
            fill_in_middle=engine.fills_middle,
            canvas=True,
            small=engine.small,
        )

    async def is_small(self) -> bool:
        """`Capabilities.small`, from the config alone where it tells: no weights are fetched."""
        if self.name == DEFAULT_MODEL:
            return self.options.small is not False
        if not self._engine:
            with suppress(KeyError, ValueError, OSError, ModelLoadError):
                path = await to_thread.run_sync(require_file, self.name, "config.json")
                architecture = Architecture.from_config(json.loads(path.read_bytes()))
                return self.options.is_small(architecture.parameters)
        return (await self.engine()).small

    async def engine(self) -> Engine:
        return self._engine or await to_thread.run_sync(self._load, abandon_on_cancel=True)

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        engine, load = await self._timed_engine()
        mailbox: Mailbox[Chunk] = Mailbox()
        job, toolbox = await to_thread.run_sync(engine.prepare, request, mailbox.send)
        try:
            engine.runner.submit([job])
            while (chunk := await self._receive(mailbox)).completion is None:
                yield chunk
        finally:
            job.cancelled = True
        timings = replace(chunk.completion.timings, load=load)
        last = replace(chunk, completion=replace(chunk.completion, timings=timings))
        if toolbox or request.format:
            last = await to_thread.run_sync(engine.conclude, request, toolbox, last)
        yield last

    async def read(self, request: ReadRequest) -> Reading:
        engine, load = await self._timed_engine()
        from orchestra_engine.local.reads import Read, probabilities

        questions = request.questions
        if not 1 <= len(questions) <= MAX_QUESTIONS:
            raise InputError(f"A read has {len(questions)} questions. Give 1 to {MAX_QUESTIONS}.")
        asked = await to_thread.run_sync(lambda: [engine.ask(request.text, q) for q in questions])
        mailbox: Mailbox[Read] = Mailbox()
        jobs = [Read(canvas, mailbox.send, request.priority) for canvas, _ in asked]
        try:
            engine.runner.submit(jobs)
            ended = [await self._receive(mailbox) for _ in jobs]
        finally:
            for job in jobs:
                job.cancelled = True
        answers = [
            probabilities(form, question, canvas.label_logits)
            for (canvas, form), question in zip(asked, questions, strict=True)
            if canvas.label_logits is not None
        ]
        usage = replace(sum((job.usage() for job in jobs), Usage()), passes=0)
        return Reading(answers=answers, usage=usage, timings=replace(ended[0].timings(), load=load))

    async def aclose(self) -> None:
        """Frees the weights. A later request loads them again."""
        engine, self._engine = self._engine, None
        if engine:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(engine.runner.close)

    async def _timed_engine(self) -> tuple[Engine, float]:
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

    def _load(self) -> Engine:
        try:
            from orchestra_engine.local.loading import load_engine
        except ModuleNotFoundError as error:
            raise ModelLoadError(
                f"A local model needs the package {error.name}. Install Orchestra with its "
                "`local` extra, or use the model `none` or NAME@URL."
            ) from error
        with self._loading:
            self._engine = self._engine or load_engine(self.name, self.options)
            return self._engine
