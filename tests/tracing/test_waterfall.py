import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from orchestra.tracing.critical_path import critical_path, split_phases
from orchestra.tracing.waterfall import Waterfall
from orchestra_engine.completion import Timings


def test_the_critical_path_is_what_the_run_waited_for(make_step):
    root = make_step(
        "root",
        0,
        100,
        make_step("quick", 0, 10),
        make_step("slow", 0, 40, make_step("inner", 5, 35)),
        make_step("winner", 40, 70),
        make_step("loser", 40, 71, status="cancelled"),
        make_step("done", 71, 80),
        make_step("late", 71, 100, status="timeout"),
    )
    names = {step.name for step in critical_path(root)}
    assert names == {"root", "slow", "inner", "winner", "late"}


@pytest.mark.parametrize(
    ("fields", "spent"),
    [
        ({}, {"prefill": 0.02, "decode": 0.06, "other": 0.02}),
        ({"attributes": {"denoises": True}}, {"prefill": 0.02, "denoise": 0.06, "other": 0.02}),
        ({"attributes": {"server.address": "provider"}}, {"model": 0.1}),
        ({"timings": None}, {"model": 0.1}),
        ({"timings": None, "kind": "embed"}, {"encode": 0.1}),
        ({"timings": Timings(load=0.03), "status": "timeout"}, {"load": 0.03, "unfinished": 0.07}),
        *(
            ({"timings": None, "status": status}, {"unfinished": 0.1})
            for status in ("running", "interrupted", "cancelled", "error")
        ),
    ],
)
def test_a_phase_is_named_after_what_the_model_did(make_step, fields, spent):
    fields = {"kind": "chat", "timings": Timings(prefill=0.02, denoise=0.06)} | fields
    phases = make_step("root", 0, 100, make_step("m", 0, 100, **fields)).phases
    assert {name: s for name, s in phases.items() if s > 1e-9} == pytest.approx(spent)


def test_calls_that_share_a_batch_are_counted_once(make_step):
    timings = Timings(queue=0.01, prefill=0.03, denoise=0.04)
    calls = [make_step("m", 10, 90, kind="chat", timings=timings) for _ in range(8)]
    deep = make_step("m", 90, 170, kind="chat", timings=timings)
    root = make_step("root", 0, 170, *calls, make_step("of", 90, 170, deep, kind="fallback"))
    spent = {name: seconds for name, seconds in root.phases.items() if seconds}
    assert spent == pytest.approx(
        {"queue": 0.01, "prefill": 0.03, "decode": 0.04, "fallback": 0.08, "other": 0.01}
    )


@given(data=st.data(), width=st.integers(30, 140))
def test_any_tree_splits_exactly_and_fits_the_terminal(make_step, data, width):
    def tree(start, end, depth):
        name = data.draw(st.sampled_from(["a", "[red]", "日本語" * 9, "\x1b[2J\n", "\ud800"]))
        spans = st.lists(st.integers(start, end), min_size=2, max_size=2).map(sorted)
        children = [tree(*span, depth - 1) for span in data.draw(st.lists(spans, max_size=depth))]
        status = data.draw(st.sampled_from(["ok", "cancelled", "timeout"]))
        if children:
            kind = data.draw(st.sampled_from(["agent", "fallback"]))
            return make_step(name, start, end, *children, kind=kind, status=status)
        timings = Timings(queue=data.draw(st.floats(0, 1)), denoise=data.draw(st.floats(0, 1)))
        return make_step(name, start, end, kind="chat", timings=timings, status=status)

    root = tree(0, 1000, 3)
    for step, phases in split_phases(root).items():
        assert sum(phases.values()) == pytest.approx(step.duration)
        assert phases == pytest.approx(step.phases, abs=1e-9) and min(phases.values()) >= 0
    lines = list(Waterfall(root)._lines(width))
    assert all(cell_len(line.plain) <= width and line.plain.isprintable() for line in lines)


def test_the_drawing(make_step):
    timings = Timings(queue=0.02, prefill=0.02, denoise=0.04)
    call = make_step("org/small", 20, 100, kind="chat", timings=timings)
    root = make_step(
        "[b]root", 0, 100, make_step("pick", 0, 20, error="KeyError", status="error"), call
    )
    output = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    Console(file=output, width=71, color_system=None).print(root)
    assert output.buffer.getvalue().decode().splitlines() == [
        "  step            total    queue  prefill   decode",
        "* [b]root        100 ms    20 ms    20 ms    40 ms --------------------",
        "* + pick          20 ms                            ----",
        "  |   KeyError",
        "* ` chat small    80 ms    20 ms    20 ms    40 ms     ....====########",
        "* critical path:  . queue 20 ms  = prefill 20 ms  # decode 40 ms",
        "  - other 20 ms",
    ]


def test_a_wide_fan_out_keeps_what_matters(make_step):
    children = [make_step("many", 0, 1) for _ in range(1000)]
    children[500:502] = make_step("slow", 0, 9), make_step("bad", 0, 1, status="error", error="E")
    root = make_step("root", 0, 9, *children)
    assert all(word in str(root) for word in ("slow", "bad", "984 more many"))


def test_a_deep_tree_needs_no_recursion(make_step):
    step = make_step("leaf", 0, 1)
    for _ in range(1000):
        step = make_step("parent", 0, 1, step)
    assert len(str(step).splitlines()) == 1003
