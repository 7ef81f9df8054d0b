import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestra import Orchestra, Request, agent
from orchestra.cli import dispatch
from orchestra.tracing import schema
from orchestra.tracing.statistics import total_usage
from orchestra.tracing.store import RunFilter, TraceStore
from orchestra.tracing.wording import format_cost
from orchestra_engine.completion import Usage
from tests.hosted.mock_server import MockServer, says, usage


@agent
async def support(ctx, text):
    request = Request(messages=[{"role": "user", "content": text}])
    with ctx.step("draft"):
        await ctx.gather(ctx.complete(request), ctx.complete(request))
    with ctx.step("review"):
        await ctx.complete(request, tier="deep")


def test_every_step_shows_its_cost_or_that_it_is_unknown(tmp_path, capsys):
    path = tmp_path / "traces.db"
    with closing(MockServer()) as server:
        server.script = [says("a", counts=usage(1000, 100))]
        with Orchestra(f"gpt-4o@{server.url}", f"homemade@{server.url}", store=path) as orchestra:
            result = orchestra.run_sync(support, "Hello")
    draft, review = result.steps.children
    assert draft.cost == result.usage.cost == pytest.approx(2 * (1000 * 2.5 + 100 * 10) / 1e6)
    assert (result.cost, review.cost, result.usage.unpriced_calls) == (None, None, 1)

    def trace(*arguments):
        assert dispatch(["trace", *arguments, "--store", str(path)]) == 0
        return capsys.readouterr().out

    expected = {"support": "3,300 $0.007 + unknown", "draft": "2,200 $0.007"}
    for command in ("show", "stats"):
        lines = [" ".join(line.split()) for line in trace(command).splitlines()]
        for name, cells in (expected | {"review": "1,100 unknown"}).items():
            assert any(name in line and cells in line for line in lines), lines
        costs = {row["name"]: row["cost"] for row in json.loads(trace(command, "--json"))}
        assert (costs["support"], costs["review"], costs["draft"]) == (None, None, draft.cost)
    assert "$0.007 + unknown" in trace("list")


@settings(max_examples=30, deadline=None, derandomize=True)
@given(data=st.data())
def test_totals_count_each_call_once_for_each_name_above_it(make_step, tmp_path_factory, data):
    def tree(depth):
        if depth == 0 or data.draw(st.booleans()):
            counts = {"input_tokens": st.integers(1, 99), "unpriced_calls": st.integers(0, 1)}
            own = data.draw(st.builds(Usage, cost=st.sampled_from([0.0, 0.25]), **counts))
            return make_step("m", 0, 1, kind="chat", own_usage=own)
        children = [tree(depth - 1) for _ in range(data.draw(st.integers(1, 3)))]
        return make_step(data.draw(st.sampled_from("ab")), 0, 1, *children)

    root = make_step("root", 0, 1, tree(3))
    assert root.usage_by_step() == {step: step.usage for step in root}
    store = TraceStore(tmp_path_factory.mktemp("store") / "traces.db")
    store.add(root)
    expected = {}
    for key in {(step.kind, step.name) for step in root}:
        below = {call for step in root if (step.kind, step.name) == key for call in step}
        expected[key] = sum((call.own_usage for call in below if call.own_usage), Usage())
    assert total_usage(store) == total_usage(store, RunFilter(name="root")) == expected


def test_a_remote_call_counts_once(run_triage, tmp_path):
    store = TraceStore(tmp_path / "traces.db")
    call = run_triage(store=store.path).steps.children[0].children[0]
    run_triage(f"00-{call.trace_id}-{call.span_id}-01", store=store.path)
    assert total_usage(store)["chat", "small"].cost == 0.5


def test_an_earlier_store_shows_a_hosted_calls_zero_as_unknown(tmp_path, monkeypatch):
    store = TraceStore(tmp_path / "traces.db")
    with monkeypatch.context() as patch, closing(sqlite3.connect(store.path)) as database:
        patch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:2])
        schema.migrate(database, store.path)
        database.executescript(
            """INSERT INTO runs VALUES
                ('a', 't', NULL, 'job', 0, 1, 'ok', NULL, 3, 0, '{}', '{}', '', NULL, NULL);
            INSERT INTO steps VALUES
                ('a', 'b', 'a', 'chat', 'hosted', 0, 1, 'ok', NULL, '{"server.address":"h"}',
                    5, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0),
                ('a', 'c', 'a', 'chat', 'local', 1, 1, 'ok', NULL, NULL,
                    5, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0);"""
        )
    assert [step.cost for step in store.tree("a")] == [None, None, 0]
    assert store.runs()[0].usage.unpriced_calls == 1


@pytest.mark.parametrize(
    ("cost", "shown"),
    [(0, ""), (0.0000123, "$0.0000123"), (1.5, "$1.5"), (12345.678, "$12,345.68")],
)
def test_a_cost_has_no_exponent(cost, shown):
    assert format_cost(Usage(cost=cost)) == shown
