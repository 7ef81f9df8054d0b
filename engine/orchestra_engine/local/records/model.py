"""The record denoiser as a `Model`. It takes only requests that have a `form`."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

from anyio import to_thread

from orchestra_engine.completion import Chunk, Reading
from orchestra_engine.errors import UnsupportedError
from orchestra_engine.local.mailbox import Mailbox
from orchestra_engine.local.owner import EngineOwner
from orchestra_engine.protocols import Capabilities
from orchestra_engine.request import ReadRequest, Request

if TYPE_CHECKING:
    from orchestra_engine.local.records.engine import RecordEngine


class RecordModel(EngineOwner["RecordEngine"]):
    async def load(self) -> Capabilities:
        window = (await self.engine()).backbone.window
        return Capabilities(context_window=window, canvas=True, denoises=True, small=True)

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        engine, load = await self._timed_engine()
        mailbox: Mailbox[Chunk] = Mailbox()
        if engine.prepares_at_once(request):
            job = engine.prepare(request, mailbox.send)
        else:
            job = await to_thread.run_sync(engine.prepare, request, mailbox.send)
        if request.show_canvas:
            mailbox.send(Chunk(canvas=job.canvas.cells()))
        async with aclosing(self._run_job(engine, job, mailbox, load)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def read(self, request: ReadRequest) -> Reading:
        raise UnsupportedError(f"{self.name} only fills forms. Ask another model.")

    def _open(self) -> RecordEngine:
        from orchestra_engine.local.records.engine import RecordEngine

        return RecordEngine(self.name, self.options)
