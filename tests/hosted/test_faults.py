import time
from contextlib import aclosing
from email.utils import formatdate

import anyio
import pytest

from orchestra_engine import errors
from orchestra_engine.hosted import HostedModel, transport
from orchestra_engine.protocols import collect
from orchestra_engine.request import Request
from tests.hosted.mock_server import CUT, DONE, HANG, Status, delta, refusal, says

pytestmark = pytest.mark.anyio

HELLO = [{"role": "user", "content": "Hello"}]
REQUEST = Request(messages=HELLO)


@pytest.fixture
def waits(monkeypatch):
    """The pauses between attempts, which are recorded and not waited."""
    seconds = []

    async def record(delay):
        seconds.append(delay)

    monkeypatch.setattr("orchestra_engine.hosted.model.sleep", record)
    return seconds


@pytest.mark.parametrize(
    "fault",
    [
        refusal(429, "Slow down"),
        refusal(500, ["a", "list"]),
        Status(502, "<html>Bad gateway</html>"),
        Status(503),
        [CUT],
        [],
        [DONE],
        [b'data: {"choices": [{"del'],
        [b"data: [1, 2]\n\n"],
        [{"error": {"message": "Overloaded", "code": 529}}],
        [delta(finish="error"), DONE],
    ],
)
async def test_a_passing_fault_is_retried(connect, server, fault):
    completion = await collect(connect(fault, says("ok")).stream(REQUEST))
    assert (completion.text, len(server.bodies)) == ("ok", 2)
    assert completion.timings.retry > 0


async def test_the_backoff_doubles_and_gives_up(connect, waits):
    with pytest.raises(errors.ModelError, match=r"answered 500: Broken \(4 attempts\)"):
        await collect(connect(refusal(500, "Broken"), backoff=1).stream(REQUEST))
    assert all(0.75 * 2**n <= wait <= 2**n for n, wait in zip(range(3), waits, strict=True))


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        (lambda: {"retry-after": "7"}, 7, 7.1),
        (lambda: {"retry-after-ms": "1500", "retry-after": "2"}, 1.5, 1.6),
        (lambda: {"retry-after": formatdate(time.time() + 50, usegmt=True)}, 10, 50.1),
        (lambda: {"retry-after": "soon, maybe"}, 0, 0.1),
        (lambda: {"retry-after": "nan"}, 0, 0.1),
    ],
)
async def test_retry_after_is_obeyed(connect, waits, headers, least, most):
    await collect(connect(refusal(429, "Wait", headers()), says("ok")).stream(REQUEST))
    assert least <= waits[0] <= most


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (refusal(429, "No", {"retry-after": "3600"}), errors.OverloadedError, "in 3600 s"),
        (refusal(429, "No", code="insufficient_quota"), errors.ModelError, "balance"),
        (refusal(400, "No", code="context_length_exceeded"), errors.ContextWindowError, "Shorten"),
        (refusal(400, "No", code="model_not_found"), errors.ModelLoadError, "model's name"),
        (refusal(400, "Bad\n\x1b[2Jrole"), errors.InputError, r"400: Bad \[2Jrole\."),
        (refusal(401, "No"), errors.ModelLoadError, "ORCHESTRA_API_KEYS=127.0.0.1:"),
        (Status(404, {"detail": "Not Found"}), errors.ModelLoadError, "Not Found"),
    ],
)
async def test_a_lasting_fault_is_named_at_once(connect, server, fault, kind, words):
    with pytest.raises(kind, match=words):
        await collect(connect(fault).stream(REQUEST))
    assert len(server.bodies) == 1


@pytest.mark.parametrize("ending", [[CUT], []])
async def test_a_cut_stream_resumes_without_repeating_text(connect, ending):
    model = connect([delta("One t"), *ending], says("One", " two"))
    assert [chunk.text async for chunk in model.stream(REQUEST)] == ["One t", "wo", ""]


@pytest.mark.parametrize("second", ["Another answer", "O"])
async def test_a_retry_that_differs_from_what_was_shown_is_an_error(connect, second):
    with pytest.raises(errors.ModelError, match="cut after 5 characters"):
        await collect(connect([delta("One t"), CUT], says(second)).stream(REQUEST))


async def test_a_caller_that_wants_the_whole_never_sees_the_cut(connect):
    model = connect([delta("One t"), CUT], says("Another"))
    assert (await collect(model.stream(Request(messages=HELLO, whole=True)))).text == "Another"


async def test_silence_times_out(connect):
    with pytest.raises(errors.ModelError, match=r"sent nothing for 0\.2 s"):
        await collect(connect([HANG], timeout=0.2, retries=0).stream(REQUEST))


@pytest.mark.parametrize("cancel", [False, True])
async def test_leaving_a_stream_closes_its_connection(connect, server, cancel):
    with anyio.CancelScope() as scope:
        async with aclosing(connect([delta("a"), HANG]).stream(REQUEST)) as chunks:
            async for _ in chunks:
                if not cancel:
                    break
                scope.cancel()
    assert await anyio.to_thread.run_sync(server.client_left.wait, 30)


async def test_a_server_that_is_down_is_named(connect, server):
    model = connect(retries=1)
    server.close()
    with pytest.raises(errors.ModelError, match=f"{server.address} could not be reached"):
        await collect(model.stream(REQUEST))


async def test_an_endless_reply_is_refused(connect, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 1000)
    with pytest.raises(errors.ModelError, match="over the limit"):
        await collect(connect([b"data: " + b"x" * 2000, HANG]).stream(REQUEST))


@pytest.mark.parametrize(
    "options", [{"timeout": 0}, {"retries": -1}, {"profile": "x"}, {"timeout": float("nan")}]
)
def test_bad_options_are_named(server, options):
    with pytest.raises(errors.InputError, match=next(iter(options))):
        HostedModel("m", server.url, **options)


async def test_a_server_whose_streams_hide_errors_is_asked_for_a_whole_reply(connect, server):
    too_long = refusal(400, "This model's maximum context length is 512 tokens")
    model = connect([], too_long, profile="llama-cpp-python", retries=0)
    with pytest.raises(errors.ContextWindowError):
        await collect(model.stream(REQUEST))
    assert [body.get("stream") for body in server.bodies] == [True, None]
