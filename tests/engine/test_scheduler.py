"""The scheduler under random arrivals, cancellations, faults and evictions, one step at a time."""

import random

import pytest

from orchestra import Regex, Request
from orchestra_engine.local.passes import PAGE
from orchestra_engine.local.scheduler import Scheduler
from tests.engine.driving import complete, opened

PREFIXES = ["", "A shared system prompt that fills pages. " * 2, "another one, " * 15]


@pytest.fixture(scope="module")
def cramped(tiny):
    """Room for one or two of the longer requests."""
    with opened(tiny, cache_tokens=24 * PAGE) as engine:
        yield engine


@pytest.fixture(scope="module")
def plain(tiny):
    with opened(tiny, max_draft=0) as engine:
        yield engine


class Followed:
    def __init__(self, engine, request):
        self.request, self.messages, self.endings = request, [], 0
        self.job, _ = engine.prepare(request, self.messages.append)
        ended = self.job.ended

        def counted(error):
            self.endings += 1
            ended(error)

        self.job.ended = counted


def random_request(rng):
    return Request(
        prompt=rng.choice(PREFIXES) + "".join(rng.choices("ab c", k=rng.randint(1, 60))),
        max_tokens=rng.randint(1, 50),
        temperature=rng.choice([0, 0, 0.3]),
        seed=rng.randrange(100),
        priority=rng.choice([0, 0, 0, 1, 2]),
        format=rng.choice([None, None, Regex(r"(x=[0-9]{1,3}; )+end")]),
    )


def drain(scheduler):
    for _ in range(5000):
        if not scheduler.busy:
            return
        scheduler.step()
    pytest.fail("the scheduler did not come to rest")


@pytest.mark.parametrize("seed", range(25))
def test_every_request_ends_once_with_its_own_text_and_nothing_leaks(
    cramped, plain, seed, monkeypatch
):
    rng, followed = random.Random(seed), []
    monkeypatch.setattr(cramped.backend, "pass_tokens", rng.choice([20, 48, 192]))
    scheduler = Scheduler(cramped.backend, cramped.family, max_batch=rng.choice([1, 3, 8]))
    for _ in range(80):
        while rng.random() < 0.2:
            followed.append(Followed(cramped, random_request(rng)))
            scheduler.add(followed[-1].job)
        if followed and rng.random() < 0.05:
            rng.choice(followed).job.cancelled = True
        scheduler.step()
        assert not any(job.cancelled for job in scheduler.running + scheduler.waiting)
        held = {page for job in scheduler.running for page in job.pages}
        assert len(held) + scheduler.pool.available == scheduler.pool.count
    drain(scheduler)
    assert scheduler.pool.available == scheduler.pool.count
    for one in followed:
        assert one.endings == 1
        if not one.job.cancelled:
            text = complete(plain, one.request).text
            assert one.messages[-1].completion.text == text
            assert "".join(chunk.text for chunk in one.messages) == text


@pytest.mark.parametrize("where", ["segment", "backend", "accept"])
def test_one_requests_failure_spares_the_batch(cramped, plain, where):
    requests = [Request(prompt=f"request {index}", max_tokens=12) for index in range(3)]
    first, faulty, last = followed = [Followed(cramped, request) for request in requests]
    if where == "backend":
        faulty.job.canvas.tokens[0] = 10**6
    else:
        setattr(faulty.job.canvas, where, None)
    scheduler = Scheduler(cramped.backend, cramped.family, max_batch=8)
    for one in followed:
        scheduler.add(one.job)
    drain(scheduler)
    assert [type(message) for message in faulty.messages] in ([IndexError], [TypeError])
    for one in (first, last):
        assert one.messages[-1].completion.text == complete(plain, one.request).text
    assert scheduler.pool.available == scheduler.pool.count


def test_an_urgent_request_overtakes_a_long_prompt(tiny):
    with opened(tiny) as engine:
        scheduler = Scheduler(engine.backend, engine.family, max_batch=8)
        slow = Followed(engine, Request(prompt="long " * 190, max_tokens=1))
        scheduler.add(slow.job)
        scheduler.step()
        urgent = Followed(engine, Request(prompt="now " * 20, max_tokens=10, priority=1))
        scheduler.add(urgent.job)
        while not urgent.endings:
            scheduler.step()
        assert not slow.endings
        drain(scheduler)
        assert slow.messages[-1].completion


def test_a_prefix_is_read_once_and_then_found(tiny):
    start = "p" * (20 * PAGE)
    with opened(tiny, cache_tokens=50 * PAGE) as engine:

        def cached(prompt):
            return complete(engine, Request(prompt=prompt, max_tokens=2)).usage.cached_tokens

        assert [cached(f"{start}one"), cached(f"{start}two")] == [0, len(start)]
        assert cached("q" * (49 * PAGE)) == 0
        assert cached(f"{start}three") == 0  # evicted
