"""The local engine as a `Model`. This module imports without the `local` extra."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from anyio import to_thread

from orchestra_engine.completion import Chunk, Reading, Usage
from orchestra_engine.errors import InputError, ModelLoadError
from orchestra_engine.hub import DEFAULT_MODEL, require_file
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.mailbox import Mailbox
from orchestra_engine.local.owner import EngineOwner
from orchestra_engine.protocols import Capabilities
from orchestra_engine.request import ReadRequest, Request

if TYPE_CHECKING:
    from orchestra_engine.local.engine import Engine

MAX_QUESTIONS = 1024
DEFAULT_CAPABILITIES = Capabilities(
    grammars=True, opening=True, reads=True, fill_in_middle=True, canvas=True, small=True
)
"""The default model's capabilities, except its window, which depends on the machine's memory."""


class LocalModel(EngineOwner["Engine"]):
    """A hub id or folder, run in this process. `options` are the fields of `Options`."""

    def __init__(self, name: str = DEFAULT_MODEL, **options: Any) -> None:
        super().__init__(name, **options)

    async def load(self) -> Capabilities:
        engine = await self.engine()
        return replace(
            DEFAULT_CAPABILITIES,
            context_window=engine.window,
            fill_in_middle=engine.fills_middle,
            denoises=not engine.family.left_to_right,
            small=engine.small,
        )

    async def is_small(self) -> bool:
        """Returns `Capabilities.small`, from the config where possible, to fetch no weights."""
        if self.name == DEFAULT_MODEL:
            return self.options.small is not False
        if not self._engine:
            with suppress(KeyError, ValueError, OSError, ModelLoadError):
                path = await to_thread.run_sync(require_file, self.name, "config.json")
                architecture = Architecture.from_config(json.loads(path.read_bytes()))
                return self.options.is_small(architecture.parameters)
        return (await self.engine()).small

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        engine, load = await self._timed_engine()
        mailbox: Mailbox[Chunk] = Mailbox()
        job, tool_grammar = await to_thread.run_sync(engine.prepare, request, mailbox.send)
        async with aclosing(self._run_job(engine, job, mailbox, load)) as chunks:
            async for chunk in chunks:
                if chunk.completion and (tool_grammar or request.format):
                    chunk = await to_thread.run_sync(engine.conclude, request, tool_grammar, chunk)
                yield chunk

    async def read(self, request: ReadRequest) -> Reading:
        engine, load = await self._timed_engine()
        from orchestra_engine.local.reads import QuestionJob, probabilities

        questions = request.questions
        if not 1 <= len(questions) <= MAX_QUESTIONS:
            raise InputError(f"A read has {len(questions)} questions. Give 1 to {MAX_QUESTIONS}.")
        asked = await to_thread.run_sync(lambda: [engine.ask(request.text, q) for q in questions])
        mailbox: Mailbox[QuestionJob] = Mailbox()
        jobs = [QuestionJob(canvas, mailbox.send, request.priority) for canvas, _ in asked]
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

    def _open(self) -> Engine:
        from orchestra_engine.local.loading import load_engine

        return load_engine(self.name, self.options)
