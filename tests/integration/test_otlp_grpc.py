"""Export over gRPC, by the standard variables, to a collector's services on loopback."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as metrics_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as traces_grpc

from orchestra import ModelAgent, Orchestra
from orchestra.testing import ScriptedModel


class Service:
    def __init__(self, response):
        self.response, self.requests = response, []

    def Export(self, request, context):
        self.requests.append(request)
        return self.response


def test_spans_and_metrics_arrive(monkeypatch):
    spans = Service(traces.ExportTraceServiceResponse())
    points = Service(metrics.ExportMetricsServiceResponse())
    server = grpc.server(ThreadPoolExecutor(2))
    traces_grpc.add_TraceServiceServicer_to_server(spans, server)
    metrics_grpc.add_MetricsServiceServicer_to_server(points, server)
    port = server.add_insecure_port("127.0.0.1:0")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    server.start()
    try:
        with Orchestra(ScriptedModel(["Yes."]), None) as orchestra:
            orchestra.run_sync(ModelAgent("ask", "Answer."), "Is it there?")
    finally:
        server.stop(None)
    names = {span.name for r in spans.requests for span in r.resource_spans[0].scope_spans[0].spans}
    assert {"invoke_agent ask", "chat fake"} <= names
    measured = points.requests[-1].resource_metrics[0].scope_metrics[0].metrics
    assert "gen_ai.client.inference.duration" in {metric.name for metric in measured}
