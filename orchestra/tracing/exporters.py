"""Builds OpenTelemetry providers from the OTEL_ variables, for an application that has none.

They are never made global. Without a variable that asks for export, nothing is sent anywhere.
"""

from __future__ import annotations

import logging
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

logger = logging.getLogger(__name__)

# One fan-out can end more spans between two exports than the SDK's default of 2,048.
_QUEUE_SIZE = 65_536


def tracer_provider_from_environment() -> TracerProvider | None:
    names = _exporter_names("TRACES")
    if not names:
        return None
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    provider = TracerProvider(resource=_resource())
    queue_size = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUE_SIZE
    for name in names:
        exporter = (
            _otlp_exporter("TRACES", "trace_exporter", "OTLPSpanExporter")
            if name == "otlp"
            else ConsoleSpanExporter(out=sys.stderr)
        )
        if exporter is not None:
            provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=queue_size))
    return provider


def meter_provider_from_environment() -> MeterProvider | None:
    names = _exporter_names("METRICS")
    if not names:
        return None
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import (
        ConsoleMetricExporter,
        PeriodicExportingMetricReader,
    )

    exporters = [
        _otlp_exporter("METRICS", "metric_exporter", "OTLPMetricExporter")
        if name == "otlp"
        else ConsoleMetricExporter(out=sys.stderr)
        for name in names
    ]
    readers = [PeriodicExportingMetricReader(exporter) for exporter in exporters if exporter]
    return MeterProvider(readers, resource=_resource())


def _exporter_names(signal: str) -> list[str]:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    variable = f"OTEL_{signal}_EXPORTER"
    chosen = os.environ.get(variable) or ("otlp" if _otlp_setting(signal, "ENDPOINT") else "none")
    names = {name.strip().lower() for name in chosen.split(",")}
    if unknown := names - {"otlp", "console", "none"}:
        logger.warning(
            "%s names %r, which is skipped. Give otlp, console or none, or set up a provider.",
            variable,
            min(unknown),
        )
    return sorted(names & {"otlp", "console"})


def _otlp_setting(signal: str, name: str) -> str | None:
    prefix = "OTEL_EXPORTER_OTLP"
    return os.environ.get(f"{prefix}_{signal}_{name}") or os.environ.get(f"{prefix}_{name}")


def _otlp_exporter(signal: str, module: str, exporter: str) -> Any:
    transport = "grpc" if _otlp_setting(signal, "PROTOCOL") == "grpc" else "http"
    try:
        home = import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{module}")
        return getattr(home, exporter)()
    except ImportError:
        remedy = f"Install opentelemetry-exporter-otlp-proto-{transport}."
    except ValueError as error:
        remedy = f"Check the OTEL_EXPORTER_OTLP_ variables ({error})."
    logger.warning("No %s are exported over %s. %s", signal.lower(), transport, remedy)
    return None


def _resource() -> Resource:
    from opentelemetry.sdk.resources import Resource

    resource = Resource.create()
    if str(resource.attributes.get("service.name")).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": "orchestra"}))
    return resource
