from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from orchestra import Orchestra, Request, agent
from orchestra.testing import ScriptedModel


def test_the_names_of_conventions_v1_41_are_emitted_too():
    @agent
    async def ask(ctx, prompt):
        return [chunk async for chunk in ctx.stream(Request(prompt=prompt))]

    reader = InMemoryMetricReader()
    Orchestra(ScriptedModel(["a b c"]), meter_provider=MeterProvider([reader])).run_sync(ask, "p q")
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    usage = points["gen_ai.client.token.usage"]
    assert {p.attributes["gen_ai.token.type"]: p.sum for p in usage} == {"input": 2, "output": 3}
    for name, count in {
        "duration": 1,
        "time_to_first_chunk": 1,
        "time_per_output_chunk": 2,
    }.items():
        [point] = points[f"gen_ai.client.operation.{name}"]
        assert (point.count, point.attributes["gen_ai.request.model"]) == (count, "fake")
