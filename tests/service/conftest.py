from contextlib import AsyncExitStack

import pytest

from orchestra import Orchestra


class Process:
    """Holds an orchestra. With a database, `restart` replaces it by one that remembers nothing."""

    def __init__(self, database, traces):
        self.database, self.traces, self.orchestra = database, traces, None

    def start(self, model=None, *agents, **options):
        self._options = {"agents": agents, "encoders": False, "store": self.traces, **options}
        self._model = model
        self.orchestra = Orchestra(model, None, durable=self.database, **self._options)
        return self.orchestra

    async def restart(self, *agents):
        if self.database:
            await self.orchestra.aclose()
            options = self._options | ({"agents": agents} if agents else {})
            self.orchestra = Orchestra(self._model, None, durable=self.database, **options)
        return self.orchestra


async def _process(database, tmp_path):
    process = Process(database, tmp_path / "traces.db")
    async with AsyncExitStack() as stack:
        stack.push_async_callback(lambda: process.orchestra.aclose())
        yield process


@pytest.fixture(params=["memory", "sqlite"])
async def process(request, tmp_path):
    async for each in _process(request.param == "sqlite" and tmp_path / "runs.db", tmp_path):
        yield each


@pytest.fixture
async def durable(tmp_path):
    async for each in _process(tmp_path / "runs.db", tmp_path):
        yield each


@pytest.fixture
async def plain(tmp_path):
    async for each in _process(False, tmp_path):
        yield each
