import functools

import pytest

from orchestra_engine.local.loading import load_engine
from orchestra_engine.local.options import Options
from tests.diffusion.tiny import write_checkpoint


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """Keeps the tiny models' packed weights out of the user's cache."""
    monkeypatch.setenv("ORCHESTRA_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "packed"))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    parent = tmp_path_factory.mktemp("checkpoints")

    @functools.cache
    def write(family):
        if family != "gemma":
            return write_checkpoint(parent, family)
        from tests.diffusion.tiny_gemma import write_gemma

        return write_gemma(parent)

    return write


@pytest.fixture
def load(checkpoint):
    engines = []

    def load(family, **options):
        options = {"device": "cpu", "precision": "float32", "cache_tokens": 2048} | options
        engines.append(load_engine(checkpoint(family), Options(**options)))
        return engines[-1]

    yield load
    for engine in engines:
        engine.runner.close()
