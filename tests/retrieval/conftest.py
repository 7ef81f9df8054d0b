import pytest

from orchestra import Orchestra
from tests.retrieval.encoders import Encoders


@pytest.fixture
def encoders(monkeypatch, tmp_path):
    return Encoders(monkeypatch, tmp_path / "cache")


@pytest.fixture
def ask(encoders):
    """Runs an agent in an Orchestra of its own, which has no model unless one is given."""

    async def run(agent, input, model=None, deep_model=None, **options):
        async with Orchestra(model, deep_model, **options) as orchestra:
            return (await orchestra.run(agent, input)).output

    return run
