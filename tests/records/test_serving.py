"""The record denoiser in the engine, on a tiny model with random weights."""

import threading
import time
from contextlib import aclosing
from dataclasses import replace

import anyio
import pytest

from orchestra import ContextWindowError, LimitError, Limits, ModelLoadError, Orchestra, Request
from orchestra_engine.errors import OverloadedError
from orchestra_engine.local.fair_share import LOW_PRIORITY_SLOWDOWN, FairShare
from orchestra_engine.local.model import LocalModel
from orchestra_engine.local.options import Options
from orchestra_engine.local.records.engine import RecordEngine
from tests.records.tiny import SLOTS, random_form, save_tiny_encoder

pytestmark = pytest.mark.anyio


def ask(form, text="go to the sea", **settings):
    return Request(prompt=text, form=form, max_tokens=len(form.slots), **settings)


class Driven:
    """An engine whose passes are made by the test."""

    def __init__(self, folder):
        self.engine = RecordEngine(folder, Options())
        self.engine.runner.close()
        self.scheduler, self.ended = self.engine.runner.scheduler, {}

    def add(self, name, request):
        job = self.engine.prepare(request, lambda last: self.ended.setdefault(name, last))
        self.scheduler.add(job)
        return job

    def finish(self):
        while self.scheduler.waiting:
            self.scheduler.step()


def test_skills_share_passes_and_requests_join_between_them(tiny):
    forms, driven, alone = [random_form(tiny, seed=s) for s in range(3)], Driven(tiny), Driven(tiny)
    first = driven.add(0, ask(forms[0]))
    driven.scheduler.step()
    later = [driven.add(n, ask(forms[n])) for n in (1, 2)]
    driven.finish()
    assert first.batch_sizes[:2] == [1, 3] and later[0].batch_sizes[0] == 3
    for n, form in enumerate(forms):
        alone.add(n, ask(form))
        alone.finish()
        assert alone.ended[n].completion.slots == driven.ended[n].completion.slots
    assert len({repr(each.completion.slots) for each in driven.ended.values()}) == 3


def test_an_urgent_request_goes_first_and_a_cancelled_one_never(tiny):
    form, driven = random_form(tiny), Driven(tiny)
    jobs = [driven.add(n, ask(form, priority=priority)) for n, priority in enumerate([0, 0, 5])]
    jobs[0].cancelled = True
    driven.finish()
    assert [*driven.ended] == [2, 1] and not jobs[0].batch_sizes and set(jobs[2].batch_sizes) == {1}


def test_one_requests_fault_spares_its_batch(tiny):
    form, driven = random_form(tiny), Driven(tiny)
    broken = driven.add("broken", ask(form))
    broken.canvas.tokens.ids[1] = 10**6
    driven.add("sound", ask(form))
    driven.finish()
    assert isinstance(driven.ended["broken"], IndexError) and driven.ended["sound"].completion


async def test_a_stream_shows_each_canvas_and_the_step_reports_passes_and_slots(tiny):
    steps = []
    async with Orchestra("a/model-that-is-never-loaded") as orchestra:
        orchestra.watch(steps.append)
        async with orchestra.context("records") as ctx:
            chunks = [c async for c in ctx.stream(ask(random_form(tiny), show_canvas=True))]
    *canvases, last = chunks
    assert {cell.state for cell in canvases[0].canvas} == {"noise"}
    assert [(c.slot, c.state) for c in canvases[-1].canvas] == [(s.name, "settled") for s in SLOTS]
    assert len(canvases) - 1 == last.completion.usage.passes == steps[0].usage.passes >= 2
    assert (steps[0].name, steps[0].attributes["slots"]) == (tiny, len(SLOTS))


async def test_limits_apply_and_a_long_text_is_never_cut(tiny):
    form = random_form(tiny)
    async with Orchestra(LocalModel(max_queue=2, max_batch=1)) as orchestra:
        with pytest.raises(LimitError):
            async with orchestra.context("limited", limits=Limits(tokens=10)) as ctx:
                await ctx.complete(ask(form))
        async with orchestra.context("long") as ctx:
            with pytest.raises(ContextWindowError, match=r"has 603 tokens.*at most 507 tokens"):
                await ctx.complete(ask(form, "a " * 300))
            with pytest.raises(ContextWindowError, match="9,000,000 characters"):
                await ctx.complete(ask(form, "a" * 9_000_000))
            with pytest.raises(OverloadedError):
                await ctx.gather(*(ctx.complete(ask(form, "a " * 200)) for _ in range(200)))


async def test_a_reader_that_leaves_frees_its_request(tiny):
    request = ask(random_form(tiny), show_canvas=True)
    async with Orchestra("none") as orchestra, orchestra.context("records") as ctx:
        async with aclosing(ctx.stream(request)) as chunks:
            await anext(chunks)
        with anyio.fail_after(30):
            assert (await ctx.complete(request)).slots


async def test_weights_of_another_backbone_or_other_slots_are_refused(tiny, tmp_path):
    save_tiny_encoder(tmp_path, seed=1)
    form = random_form(tiny)
    async with Orchestra("none") as orchestra, orchestra.context("records") as ctx:
        with pytest.raises(ModelLoadError, match="taught on other weights"):
            await ctx.complete(ask(replace(form, backbone=str(tmp_path))))
        with pytest.raises(ModelLoadError, match="do not fit its slots"):
            await ctx.complete(ask(replace(form, slots=SLOTS[:2])))


@pytest.mark.parametrize(("priority", "ratio"), [(0, 1), (1, LOW_PRIORITY_SLOWDOWN)])
def test_models_share_a_device_by_time_and_not_by_passes(monkeypatch, priority, ratio):
    """On a clock of the test's own, which only the passes move."""
    turns, clock, spent = FairShare(), [0.0], {"short": 0, "long": 0}
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    both_in_line = threading.Event()

    def work(name, seconds, priority):
        while clock[0] < 6000:
            with turns.take(name, priority):
                while not both_in_line.is_set() and len(turns._seconds) < 2:
                    time.sleep(0.001)
                both_in_line.set()
                clock[0] += seconds
                spent[name] += seconds
        turns.leave(name)

    threads = [
        threading.Thread(target=work, args=a) for a in [("short", 1, priority), ("long", 9, 0)]
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert spent["short"] / spent["long"] == pytest.approx(ratio, rel=0.1)
