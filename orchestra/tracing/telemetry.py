"""Everywhere that an orchestra's steps go: OpenTelemetry, the local store, and watchers."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from opentelemetry import metrics, trace

from orchestra.tracing import exporters
from orchestra.tracing.content import is_content_requested
from orchestra.tracing.conventions import SCOPE
from orchestra.tracing.metrics import Metrics
from orchestra.tracing.step import Step

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.trace import TracerProvider

    from orchestra.tracing.writer import StoreWriter

logger = logging.getLogger(__name__)


class Telemetry:
    """Holds an orchestra's OpenTelemetry providers, trace writer and watchers.

    A provider that is handed in is preferred, then the global one, then one built from the
    environment.
    """

    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
        capture_content: bool | None,
    ) -> None:
        self.captures_content = (
            is_content_requested() if capture_content is None else capture_content
        )
        self.watchers: list[Callable[[Step], None]] = []
        self.writer: StoreWriter | None = None
        self._tracer_provider = tracer_provider
        self._meter_provider = meter_provider
        self._tracers: dict[object, trace.Tracer] = {}
        self._metrics: dict[object, Metrics] = {}

    def tracer(self) -> trace.Tracer | None:
        """Returns the tracer to use, or None if tracing is off.

        It is called for each run, since an application may set its provider at any time.
        """
        provider: trace.TracerProvider | None = self._tracer_provider or trace.get_tracer_provider()
        if isinstance(provider, trace.ProxyTracerProvider):
            provider = self._own_tracer_provider
        if provider is None:
            return None
        if provider not in self._tracers:
            self._tracers[provider] = provider.get_tracer(SCOPE)
        tracer = self._tracers[provider]
        return None if isinstance(tracer, trace.NoOpTracer) else tracer

    def metrics(self) -> Metrics | None:
        provider: metrics.MeterProvider | None
        provider = self._meter_provider or metrics.get_meter_provider()
        if type(provider).__name__ == "_ProxyMeterProvider":  # the API does not export the class
            provider = self._own_meter_provider
        if provider is None:
            return None
        if provider not in self._metrics:
            self._metrics[provider] = Metrics(provider.get_meter(SCOPE))
        return self._metrics[provider]

    def keep_runs(self, path: Path | None) -> Path:
        from orchestra.tracing.store import TraceStore
        from orchestra.tracing.writer import StoreWriter

        if self.writer is None or path not in (None, self.writer.store.path):
            self.stop_keeping_runs()
            self.writer = StoreWriter(TraceStore(path))
        return self.writer.store.path

    def stop_keeping_runs(self) -> None:
        writer, self.writer = self.writer, None
        if writer is not None:
            writer.flush()

    def notify_watchers(self, step: Step) -> None:
        for watcher in self.watchers:
            try:
                watcher(step)
            except Exception:
                logger.exception("A watcher of steps failed. The run goes on.")

    def close(self) -> None:
        """Blocks until all is written and sent. The application's providers are left alone."""
        if self.writer is not None:
            self.writer.flush()
        for name in ("_own_tracer_provider", "_own_meter_provider"):
            if (provider := vars(self).pop(name, None)) is not None:
                provider.shutdown()

    @cached_property
    def _own_tracer_provider(self) -> TracerProvider | None:
        return exporters.tracer_provider_from_environment()

    @cached_property
    def _own_meter_provider(self) -> MeterProvider | None:
        return exporters.meter_provider_from_environment()
