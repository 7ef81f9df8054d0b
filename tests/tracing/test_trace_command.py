import json

import pytest

from orchestra.cli import dispatch
from orchestra.tracing.store import TraceStore


@pytest.fixture
def trace(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRA_DATA_DIR", str(tmp_path))
    return lambda *arguments: (dispatch(["trace", *map(str, arguments)]), *capsys.readouterr())


def test_an_empty_store_says_how_to_fill_it(trace):
    for arguments, status in [((), 0), (("stats",), 0), (("show",), 2)]:
        result = trace(*arguments)
        assert result[:2] == (status, "") and "store=True" in result[2]
    assert trace("list", "--json") == (0, "[]\n", "")


def test_list_show_and_stats(trace, run_triage):
    first, last = run_triage(store=True), run_triage(store=True)
    rows = trace()[1].splitlines()[1:]
    assert [row.split()[0] for row in rows] == [last.id[:8], first.id[:8]]
    assert trace("list", "since=1h", "lookuperror", "status=ok")[1] == trace()[1]
    assert "No run matches" in trace("list", "until=1h")[2]
    assert last.id in trace("show")[1]
    drawing = trace("show", first.id[:8])[1]
    assert all(text in drawing for text in (first.id, "low confidence", "critical path"))
    steps = json.loads(trace("show", first.steps.trace_id, "--json")[1])
    assert [step["id"] for step in steps] == [step.span_id for step in first.steps]
    (row,) = [row for row in trace("stats")[1].splitlines() if row.startswith("chat big")]
    assert row.split()[2] == "2" and row.split()[-3:] == ["32", "2.00", "$1"]


def test_compare(trace, make_step, tmp_path):
    TraceStore().add(make_step("job", 0, 200, make_step("gone", 0, 9)))
    TraceStore(tmp_path / "new.db").add(make_step("job", 0, 50, make_step("\x1b[2J[b]", 0, 9)))
    status, output, _ = trace("compare", "agent=job, status=ok", f"store={tmp_path / 'new.db'}")
    job, odd, gone = (" ".join(row.split()) for row in output.splitlines()[1:])
    assert (status, job) == (0, "job 1 -> 1 200 ms -> 50 ms -75% 200 ms -> 50 ms -75%")
    assert odd.startswith("\ufffd[2J[b] 0 -> 1") and gone.startswith("gone 1 -> 0 9 ms -> none")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("show", "zz"), "No run's id begins"),
        (("list", "since=yesterday"), "not a time"),
        (("list", "colour=red"), "no field 'colour'"),
        (("stats", "status=fine"), "status is 'fine'"),
        (("compare", "triage", "absent"), "No run matches 'absent'"),
        (("--store", "absent.db"), "no trace store"),
        (("list", "--store", __file__), "not a database"),
    ],
)
def test_bad_input_gets_one_line(trace, run_triage, arguments, message):
    run_triage(store=True)
    status, output, error = trace(*arguments)
    assert (status, output, error.count("\n")) == (2, "", 1) and message in error
