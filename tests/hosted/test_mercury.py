import pytest

from orchestra_engine.errors import ModelError, ModelLoadError, UnsupportedError
from orchestra_engine.hosted.endpoint import recognise
from orchestra_engine.protocols import collect
from orchestra_engine.request import Request
from tests.hosted.mock_server import DONE, Status, call_part, delta, says, usage

pytestmark = pytest.mark.anyio

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "f"}}]


def frame(text, progress=0.0):
    meta = {"diffusion_content": True, "diffusion_progress": progress}
    return delta(text, top={"diffusion_meta": meta})


async def ask(model, messages=HELLO, **options):
    return await collect(model.stream(Request(messages=messages, **options)))


async def test_diffusing_frames_replace_the_text(connect, server):
    frames = [frame("H#l%o w@r"), frame("Hello w@rld, and m0re"), frame("Hello world", 1.0)]
    model = connect(
        [delta(reasoning_details=[{"data": "x"}]), *frames, *says("")],
        name="mercury-2",
        profile="mercury",
    )
    chunks = [chunk async for chunk in model.stream(Request(messages=HELLO, show_canvas=True))]
    assert server.bodies[0]["diffusing"] is server.bodies[0]["stream"] is True
    assert [[cell.text for cell in chunk.canvas] for chunk in chunks] == [
        ["H#l%o w@r"],
        ["Hello w@rld, and m0re"],
        ["Hello world"],
        [],
    ]
    assert "".join(chunk.text for chunk in chunks) == chunks[-1].completion.text == "Hello world"


async def test_a_noisy_frame_is_never_the_answer(connect):
    model = connect([frame("H#l%o"), *says()], name="mercury-2", profile="mercury", retries=1)
    with pytest.raises(ModelError, match="before the answer was complete"):
        await ask(model, show_canvas=True)


async def test_plain_blocks_and_diffusing_tool_arguments_are_appended(connect):
    parts = [call_part(0, "a", "f", '{"x":'), call_part(0, arguments="1}")]
    calls = [*(delta("", tool_calls=[part]) for part in parts), *says()]
    model = connect(says("One. ", "Two."), calls, name="mercury-3", profile="mercury")
    assert (await ask(model)).text == "One. Two."
    assert (await ask(model, tools=TOOLS, show_canvas=True)).tool_calls[0].arguments == '{"x":1}'


@pytest.mark.parametrize(("asked", "sent"), [(0, 0.5), (0.7, 0.7), (1.5, 1)])
async def test_the_temperature_stays_in_range(connect, server, asked, sent):
    await ask(connect(says("a"), profile="mercury"), temperature=asked, seed=1, top_p=0.5)
    assert server.bodies[0]["temperature"] == sent
    assert not {"seed", "top_p", "max_tokens"} & server.bodies[0].keys()


@pytest.mark.parametrize(
    ("options", "effort", "limit"),
    [({}, "instant", 20), ({"tools": TOOLS}, "low", 8212), ({"effort": "high"}, "high", 8212)],
)
async def test_the_effort_is_always_sent_with_room_to_reason(
    connect, server, options, effort, limit
):
    await ask(connect(says("a"), name="mercury-3", profile="mercury"), max_tokens=20, **options)
    assert server.bodies[0]["reasoning_effort"] == effort
    assert server.bodies[0]["max_completion_tokens"] == limit


async def test_reasoning_that_eats_the_room_too_is_reported_and_paid_for(connect, server):
    counts = usage(1_000_000, 8448, reasoning_tokens=8448)
    model = connect([delta(finish="length"), counts, DONE], name="mercury-2", profile="mercury")
    completion = await ask(model, effort="high")
    assert (completion.text, completion.finish_reason, len(server.bodies)) == ("", "length", 1)
    assert completion.usage.cost == pytest.approx(0.25 + 8448 * 0.75 / 1e6)


async def test_messages_become_plain_text(connect, server):
    model = connect(says("a"), name="mercury-2", profile="mercury")
    await ask(model, [{"role": "developer", "content": [{"type": "text", "text": "Be brief"}]}])
    assert server.bodies[0]["messages"] == [{"role": "system", "content": "Be brief"}]
    with pytest.raises(UnsupportedError, match="image_url"):
        await ask(model, [{"role": "user", "content": [{"type": "image_url"}]}])


async def test_a_name_alone_does_not_make_a_model_inceptions(connect, server):
    model = connect(says("a"), name="mercury-2")
    completion = await ask(model, temperature=0, seed=1)
    assert (server.bodies[0]["temperature"], server.bodies[0]["seed"]) == (0, 1)
    assert (completion.usage.total_cost, (await model.load()).context_window) == (None, None)
    assert recognise("any", "https://api.inceptionlabs.ai/v1") == "mercury"  # nothing is sent


@pytest.mark.parametrize("status", [401, 404, 410, 503, None])
async def test_a_failure_says_that_the_service_has_closed(connect, server, status):
    model = connect(Status(status), profile="mercury")
    if status is None:
        server.close()
    with pytest.raises(ModelLoadError, match="ends after 28 December 2026"):
        await ask(model)
