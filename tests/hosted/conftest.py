import pytest

from orchestra_engine.hosted import HostedModel
from orchestra_engine.hosted.endpoint import KEYS_VARIABLE, PROVIDERS
from tests.hosted.mock_server import MockServer


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    bases = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL")
    for name in (KEYS_VARIABLE, *bases, *(key for _, key in PROVIDERS.values())):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server():
    server = MockServer()
    yield server
    server.close()


@pytest.fixture
async def connect(server):
    """Makes models of the mock server, which plays the replies given."""
    models = []

    def make(*script, name="m", **options):
        server.script = list(script)
        models.append(HostedModel(name, server.url, **{"backoff": 0.001, **options}))
        return models[-1]

    yield make
    for model in models:
        await model.aclose()
