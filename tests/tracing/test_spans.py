import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from orchestra import InputError, Orchestra, Request, agent
from orchestra.testing import ScriptedModel
from orchestra.tracing.receiver import SpanReceiver
from orchestra.tracing.store import TraceStore


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider


def by_name(exporter):
    return {span.name: span for span in exporter.get_finished_spans()}


def test_spans_follow_the_conventions(run_triage, provider, exporter):
    result = run_triage(tracer_provider=provider)
    spans = by_name(exporter)
    names = {span.context.span_id: name for name, span in spans.items()}
    assert {name: span.parent and names[span.parent.span_id] for name, span in spans.items()} == {
        "invoke_agent triage": None,
        "select": "invoke_agent triage",
        "chat small": "select",
        "execute_tool search": "invoke_agent triage",
        "fallback of triage": "invoke_agent triage",
        "chat big": "fallback of triage",
    }
    assert {int(step.span_id, 16) for step in result.steps} == set(names)
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "orchestra.testing",
        "gen_ai.request.model": "small",
        "gen_ai.request.max_tokens": 256,
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "orchestra.usage.passes": 3,
        "orchestra.time.queue": 0.001,
        "orchestra.time.denoise": 0.004,
    }
    assert expected.items() <= dict(spans["chat small"].attributes).items()
    tool = spans["execute_tool search"]
    assert tool.status.status_code is trace.StatusCode.ERROR
    assert tool.attributes["error.type"] == "LookupError"
    assert tool.attributes["gen_ai.tool.call.id"] == "c1"
    assert spans["fallback of triage"].attributes["orchestra.reason"] == "low confidence"
    counted = sum(s.attributes.get("gen_ai.usage.output_tokens", 0) for s in spans.values())
    assert counted == result.usage.output_tokens == 12


@pytest.mark.parametrize("switch", [None, "NO_CONTENT", "nonsense"])
def test_no_content_is_recorded_unasked(
    run_triage, provider, exporter, tmp_path, monkeypatch, switch
):
    if switch:
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", switch)
    run_triage(tracer_provider=provider, store=tmp_path / "t.db")
    assert "secret" not in "".join(span.to_json() for span in exporter.get_finished_spans())
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"triage" in stored and b"secret" not in stored


def test_content_on_request(run_triage, provider, exporter, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", "SPAN_ONLY")
    run_triage(tracer_provider=provider)
    spans = by_name(exporter)
    assert json.loads(spans["chat small"].attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "secret question"}]}
    ]
    assert "secret answer" in spans["chat big"].attributes["gen_ai.output.messages"]
    assert "secret" in spans["execute_tool search"].attributes["gen_ai.tool.call.arguments"]
    assert spans["invoke_agent triage"].attributes["orchestra.output"] == "secret answer"


def test_capturing_content_never_harms_a_run(tmp_path):
    @agent
    async def same(ctx, value):
        return value

    circular = []
    circular.append(circular)
    with Orchestra(None, capture_content=True, store=tmp_path / "t.db") as orchestra:
        for value in (circular, b"\xff", "\ud800", {(1, 2): object()}, "x" * 10**6):
            result = orchestra.run_sync(same, value)
            assert result.output is value
            assert len(result.steps.attributes["input"]) < 70_000
        assert list(orchestra.run_sync(same, iter("ab")).output) == ["a", "b"]
    assert TraceStore(tmp_path / "t.db").count() == 6


def test_runs_join_the_applications_trace(provider, exporter):
    tracer, model = provider.get_tracer("application"), ScriptedModel(["a"])

    @agent
    async def work(ctx, _):
        with tracer.start_as_current_span("query"):
            await ctx.complete(Request(prompt="p"))

    with tracer.start_as_current_span("request"):
        Orchestra(model, tracer_provider=provider).run_sync(work, None)
    spans = by_name(exporter)
    assert spans["invoke_agent work"].parent.span_id == spans["request"].context.span_id
    assert spans["query"].parent.span_id == spans["invoke_agent work"].context.span_id
    chat = spans["chat fake"].context
    assert model.requests[0].traceparent.startswith(f"00-{chat.trace_id:032x}-{chat.span_id:016x}-")


@pytest.mark.parametrize("has_provider", [False, True])
def test_a_traceparent_is_continued_and_a_bad_one_ignored(run_triage, provider, has_provider):
    options = {"tracer_provider": provider} if has_provider else {}
    root = run_triage(f"00-{'a' * 32}-{'b' * 16}-01", **options).steps
    assert ({step.trace_id for step in root}, root.parent_id) == ({"a" * 32}, "b" * 16)
    assert run_triage("00-zz", **options).steps.parent_id is None


def test_a_run_that_is_not_sampled_still_has_its_tree(run_triage):
    result = run_triage(tracer_provider=TracerProvider(sampler=ALWAYS_OFF))
    assert len({step.span_id for step in result.steps}) == 6


def test_the_global_provider_is_used_and_never_replaced():
    program = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from orchestra import Orchestra, agent

@agent
async def same(ctx, x): return x

orchestra = Orchestra(None)
orchestra.run_sync(same, 1)
provider = TracerProvider()
exporter = export.ConsoleSpanExporter(formatter=lambda span: span.name + "\\n")
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
orchestra.run_sync(same, 1)
orchestra.close()
trace.get_tracer("application").start_span("after").end()
"""
    environment = {**os.environ, "OTEL_TRACES_EXPORTER": "console"}
    ran = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert ran.stdout == b"invoke_agent same\nafter\n"
    assert ran.stderr.count(b'"name": "invoke_agent same"') == 1


def test_metrics(run_triage):
    reader = InMemoryMetricReader()
    run_triage(meter_provider=MeterProvider([reader]))
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    assert sum(p.value for p in points["gen_ai.client.inference.usage.input_tokens"]) == 20
    assert sum(p.count for p in points["gen_ai.client.inference.duration"]) == 2
    assert sum(p.value for p in points["orchestra.cost"]) == 1.0
    assert points["gen_ai.invoke_agent.duration"][0].attributes["gen_ai.agent.name"] == "triage"
    assert points["gen_ai.execute_tool.duration"][0].attributes["error.type"] == "LookupError"
    phases = {p.attributes["orchestra.phase"] for p in points["orchestra.phase.duration"]}
    assert phases == {"load", "queue", "retry", "prefill", "decode", "fallback"}


def test_an_agents_own_calls_and_a_streams_chunks_are_counted():
    @agent
    async def inner(ctx, _):
        await ctx.complete(Request(prompt="p"))

    @agent
    async def outer(ctx, _):
        with ctx.tool("delegate"):
            await ctx.run(inner, None)
        with ctx.step("write", compacted=True):
            await ctx.complete(Request(prompt="p"))
        return [chunk async for chunk in ctx.stream(Request(prompt="p"))]

    reader = InMemoryMetricReader()
    orchestra = Orchestra(ScriptedModel(["a b c"] * 3), meter_provider=MeterProvider([reader]))
    calls = [step for step in orchestra.run_sync(outer, None).steps if step.kind == "chat"]
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}

    def by_agent(name):
        return {point.attributes["gen_ai.agent.name"]: point.sum for point in points[name]}

    assert by_agent("gen_ai.invoke_agent.inference_calls") == {"outer": 2, "inner": 1}
    assert by_agent("gen_ai.invoke_agent.tool_calls") == {"outer": 1, "inner": 0}
    assert points["gen_ai.client.inference.time_per_output_chunk"][0].count == 2
    assert points["gen_ai.client.inference.time_to_first_chunk"][0].count >= 1
    assert points["gen_ai.client.inference.duration"][0].count == 3
    assert points["gen_ai.client.inference.operation.output_tokens"][0].sum == 9
    marks = [call.attributes.get("gen_ai.conversation.compacted") for call in calls]
    assert marks == [None, True, None]


def test_a_failing_watcher_does_not_fail_the_run(caplog):
    @agent
    async def same(ctx, value):
        return value

    orchestra = Orchestra(None)
    orchestra.watch(lambda step: 1 / 0)
    assert orchestra.run_sync(same, 1).output == 1
    assert "watcher" in caplog.text


@pytest.fixture
def collector(monkeypatch):
    """The requests that reach a loopback server, which the OTEL_ variables name."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            requests.append((self.path, self.headers, body))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield requests
        server.shutdown()


def facts(root):
    return [
        (s.kind, s.name, s.span_id, s.start_ns, s.end_ns, s.status, s.error, s.own_usage, s.timings)
        for s in root
    ]


def test_otlp_export_by_the_standard_variables(run_triage, collector, monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=ours")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "helpdesk")
    result = run_triage()
    assert {path for path, _, _ in collector} == {"/v1/traces", "/v1/metrics"}
    store = TraceStore(tmp_path / "t.db")
    receiver = SpanReceiver(store)
    for path, headers, body in collector:
        assert headers["x-team"] == "ours" and b"helpdesk" in body
        if path == "/v1/traces":
            receiver.receive(body)
    assert facts(store.tree(result.id)) == facts(result.steps)


def test_export_can_be_switched_off(run_triage, collector, monkeypatch):
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    run_triage()
    assert {path for path, _, _ in collector} == {"/v1/traces"}
    collector.clear()
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    run_triage()
    assert not collector


def test_the_receiver_joins_batches_and_ignores_repeats(run_triage, provider, exporter, tmp_path):
    result = run_triage(tracer_provider=provider)
    provider.get_tracer("another library").start_span("skipped").end()
    store = TraceStore(tmp_path / "t.db")
    receiver = SpanReceiver(store)
    for span in exporter.get_finished_spans():
        for _ in range(2):
            receiver.receive(encode_spans([span]).SerializeToString())
    assert facts(store.tree(result.id)) == facts(result.steps)
    assert store.query("SELECT count(*) FROM steps") == [(6,)]
    assert store.tree(result.id).children[2].attributes["reason"] == "low confidence"


def test_the_receiver_refuses_what_is_malformed(provider, exporter, tmp_path):
    provider.get_tracer("orchestra").start_span("no kind").end()
    for body in (b"{json}", encode_spans(exporter.get_finished_spans()).SerializeToString()):
        with pytest.raises(InputError):
            SpanReceiver(TraceStore(tmp_path / "t.db")).receive(body)


def test_an_exporter_that_cannot_be_had_warns_and_the_run_goes_on(run_triage, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.grpc.trace_exporter", None)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp,zipkin")
    assert run_triage().ok
    assert "Install opentelemetry-exporter-otlp-proto-grpc" in caplog.text
    assert "'zipkin', which is skipped" in caplog.text
