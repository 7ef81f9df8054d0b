import logging
import traceback

import pytest

from orchestra_engine.errors import InputError, ModelLoadError, OrchestraError
from orchestra_engine.hosted import HostedModel
from orchestra_engine.hosted.endpoint import Endpoint
from orchestra_engine.protocols import collect
from orchestra_engine.request import Request
from tests.hosted.mock_server import MockServer, Status, refusal, says

pytestmark = pytest.mark.anyio

KEY = "sk-test-0123456789abcdefghij"
REQUEST = Request(messages=[{"role": "user", "content": "Hello"}])


@pytest.fixture
def other_server():
    server = MockServer()
    server.script = [says("from the other server")]
    yield server
    server.close()


async def test_a_key_goes_only_to_its_own_host(connect, server, other_server, monkeypatch):
    monkeypatch.setenv("ORCHESTRA_API_KEYS", f" {server.address}={KEY}= ,")
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("ORCHESTRA_API_KEY", "of-our-own-server")
    other = HostedModel("mercury-2", other_server.url)
    for model in (connect(says("a")), other):
        await collect(model.stream(REQUEST))
    await other.aclose()
    assert server.headers[0]["authorization"] == f"Bearer {KEY}="
    assert "authorization" not in other_server.headers[0]


@pytest.mark.parametrize(
    ("url", "home", "key"),
    [
        ("https://api.openai.com/v1", "", KEY),
        ("http://api.openai.com/v1", "", None),
        ("https://api.openai.com:8443/v1", "", None),
        ("https://api.openai.com.example/v1", "", None),
        ("https://api.inceptionlabs.ai/v1", "", None),
        ("https://gateway.example/v1", "https://gateway.example/openai", KEY),
        ("https://api.openai.com/v1", "https://gateway.example/openai", None),
        ("https://listed.example", "", "listed"),
        ("http://listed.example", "", None),
    ],
)
def test_which_key_an_address_gets(monkeypatch, url, home, key):
    """An endpoint is only parsed: nothing is sent."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", home)
    monkeypatch.setenv("ORCHESTRA_API_KEYS", "Listed.example=listed")
    assert Endpoint.of(url, None).key == key


async def test_a_redirect_is_not_followed(connect, other_server):
    moved = Status(307, headers={"location": f"{other_server.url}/chat/completions"})
    with pytest.raises(ModelLoadError, match="Redirects are not followed"):
        await collect(connect(moved, api_key=KEY).stream(REQUEST))
    assert not other_server.bodies


async def test_a_local_server_is_not_reached_through_a_proxy(connect, other_server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://{other_server.address}")
    assert (await collect(connect(says("direct"), api_key=KEY).stream(REQUEST))).text == "direct"


@pytest.mark.parametrize(
    "echo",
    [
        refusal(401, f"Incorrect API key provided: {KEY}."),
        refusal(401, f"Incorrect API key provided: {KEY[:18]}***{KEY[-4:]}."),
        refusal(500, f"Bearer {KEY[:20]}", code=KEY),
        Status(502, "x" * 290 + KEY),
        [f"data: {'x' * 60}{KEY}\n\n".encode()],
        [{"error": f"bad key {KEY}"}],
    ],
)
async def test_an_echoed_key_reaches_no_error_log_or_repr(connect, caplog, echo):
    caplog.set_level(logging.DEBUG)
    model = connect(echo, api_key=KEY, retries=1)
    with pytest.raises(OrchestraError) as raised:
        await collect(model.stream(REQUEST))
    seen = [*traceback.format_exception(raised.value), caplog.text, repr(model), repr(vars(model))]
    assert KEY[:10] not in "".join(seen)


@pytest.mark.parametrize(
    ("url", "key", "keys"),
    [
        (f"http://user:{KEY}@localhost/v1", None, ""),
        (f"http://localhost/v1?api_key={KEY}", None, ""),
        (f"localhost:1/{KEY}", None, ""),
        (f"http://localhost:{KEY}", None, ""),
        ("http://localhost", f"{KEY}\nx", ""),
        ("http://localhost", f"{KEY}é", ""),
        ("http://localhost", None, KEY),
    ],
)
def test_a_misplaced_key_is_refused_without_being_repeated(monkeypatch, url, key, keys):
    monkeypatch.setenv("ORCHESTRA_API_KEYS", keys)
    with pytest.raises(InputError) as raised:
        HostedModel("m", url, api_key=key)
    assert KEY not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("http://localhost:1", "http://localhost:1/v1/models"),
        ("http://[::1]:1/v1/chat/completions/", "http://[::1]:1/v1/models"),
        ("http://localhost/x/?api-version=1", "http://localhost/x/models?api-version=1"),
    ],
)
def test_urls_as_people_paste_them(given, used):
    assert Endpoint.of(given, None).url("models") == used
