"""One replica: an engine of its own, whose spans go to the server that deployed it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import anyio
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from orchestra.server.errors import ApiError
from orchestra.server.jobs import BackendJob, JobResult, ServedModel
from orchestra.server.spec import ServerSpec
from orchestra.tracing.exporters import tracer_provider_from_environment
from orchestra_agents.context import Tier

_EXPORT_MILLISECONDS = 500
_WAITING_SPANS = 65_536


@dataclass(frozen=True)
class Collector:
    url: str
    api_key: str | None = field(repr=False)


class Replica:
    """A Ray Serve replica that runs jobs on a `LocalBackend` of its own.

    Ray Serve awaits `__init__` and `__del__`, and runs each call as an asyncio task.
    """

    async def __init__(self, spec: ServerSpec, collector: Collector, threads: int) -> None:  # type: ignore[misc]
        os.environ.setdefault("ORCHESTRA_THREADS", str(threads))
        self._backend = spec.build()
        self._backend.is_replica = True
        self._backend.orchestra.stop_keeping_runs()
        self._provider = _export_spans(collector)
        self._models = await self._backend.start()
        self._recovery = asyncio.create_task(self._backend.keep_recovering())

    async def models(self) -> dict[Tier, ServedModel]:
        return self._models

    async def perform(self, job: BackendJob) -> JobResult | ApiError:
        try:
            return await self._backend.perform(job, None)
        except Exception as error:
            return ApiError.of(error)

    async def stream(self, job: BackendJob) -> AsyncIterator[JobResult | ApiError]:
        """Yields each chunk or event of a job, and then its result or error."""
        heard: asyncio.Queue[JobResult | None] = asyncio.Queue()
        # A bare task, because a generator must not yield from inside a task group.
        task = asyncio.create_task(self._backend.perform(job, heard.put))
        task.add_done_callback(lambda _: heard.put_nowait(None))
        try:
            while (answer := await heard.get()) is not None:
                yield answer
            error = task.exception()
            yield ApiError.of(error) if isinstance(error, Exception) else task.result()
        finally:
            task.cancel()

    async def __del__(self) -> None:
        if hasattr(self, "_recovery"):
            self._recovery.cancel()
        if hasattr(self, "_provider"):
            await anyio.to_thread.run_sync(self._provider.force_flush)
            await self._backend.aclose()


def _export_spans(collector: Collector) -> TracerProvider:
    """Exports spans to the server that deployed this replica.

    They also go wherever the user's module or the OTEL_ variables send them.
    """
    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):
        provider = tracer_provider_from_environment() or TracerProvider()
        trace.set_tracer_provider(provider)
    headers = {"authorization": f"Bearer {collector.api_key or 'none'}"}
    exporter = OTLPSpanExporter(
        collector.url, headers=headers, compression=Compression.NoCompression
    )
    provider.add_span_processor(BatchSpanProcessor(exporter, _WAITING_SPANS, _EXPORT_MILLISECONDS))
    return provider
