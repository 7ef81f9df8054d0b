import threading

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra_engine.encoders.batching import Batcher


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


def shouting(batches, batch_tokens=64):
    def run(batch):
        batches.append(batch)
        return [text.upper() for text in batch]

    return Batcher(run, len, batch_tokens)


async def submit_together(batcher, calls):
    answers = {}

    async def submit(index):
        try:
            answers[index] = await batcher.submit(calls[index])
        except ValueError as error:
            answers[index] = error

    async with anyio.create_task_group() as tasks:
        for index in range(len(calls)):
            tasks.start_soon(submit, index)
    return [answers[index] for index in range(len(calls))]


@given(st.lists(st.lists(st.text("abc", max_size=80), max_size=8), max_size=6))
def test_each_call_gets_its_own_answers_in_order(calls):
    batches = []
    answers = anyio.run(submit_together, shouting(batches), calls)
    assert answers == [[text.upper() for text in call] for call in calls]
    assert sum(map(len, batches)) == sum(map(len, calls))
    assert all(len(batch) == 1 or len(batch) * max(map(len, batch)) <= 64 for batch in batches)


@pytest.mark.anyio
async def test_concurrent_calls_share_batches():
    batches = []
    await submit_together(shouting(batches), [["abcd"]] * 16)
    assert len(batches) <= 2


@pytest.mark.anyio
async def test_a_failed_batch_fails_one_caller_and_the_rest_try_again():
    has_failed = threading.Event()

    def run(batch):
        if not has_failed.is_set():
            has_failed.set()
            raise ValueError("out of memory")
        return batch

    answers = await submit_together(Batcher(run, len, 64), [["a"]] * 4)
    assert answers.count(["a"]) == 3
