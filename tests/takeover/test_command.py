"""`orchestra takeover` with the real clients, a scripted provider and a tiny random backbone."""

import json
import shutil
import sqlite3
import stat
from contextlib import closing

import anthropic
import httpx
import openai
import psutil
import pytest

from benchmarks.peers.provider import Provider
from orchestra import Extractor, Orchestra
from orchestra.cli import dispatch
from tests.takeover.conftest import listed, takeover, until
from tests.teaching.toy import Lamp, lamps

pytestmark = pytest.mark.timeout(600)
MODEL, SYSTEM = "gpt-4o-mini", "Describe the lamp."
COLOUR = {"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]}
TOOLS = {"blink": COLOUR, "shine": COLOUR}


def answer(message):
    """The template says which kind of answer is wanted."""
    colour = "red" if " red " in message else "blue"
    if message.startswith("Tool:"):
        return ("blink" if "winking" in message else "shine"), {"colour": colour}
    if message.startswith("Label:"):
        return {"red": "Warm", "blue": "Cool"}[colour]
    return json.dumps({"colour": colour, "blinks": "winking" in message or None})


class App:
    """Each way gives its answer in the shape that `answer` does, and where it came from."""

    def __init__(self, url, key="good"):
        hooks = {"response": [self._note]}
        self.openai = openai.OpenAI(
            base_url=f"{url}/v1",
            api_key=key,
            http_client=openai.DefaultHttpxClient(event_hooks=hooks),
        )
        self.claude = anthropic.Anthropic(
            base_url=url, api_key=key, http_client=anthropic.DefaultHttpxClient(event_hooks=hooks)
        )

    def close(self):
        self.openai.close()
        self.claude.close()

    def _note(self, response):
        self.source = response.headers["x-orchestra-source"]

    def _chat(self, text, stream, **settings):
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
        settings |= {"model": MODEL, "messages": messages}
        if not stream:
            return self.openai.chat.completions.parse(**settings).choices[0].message
        with self.openai.chat.completions.stream(**settings) as events:
            return events.get_final_completion().choices[0].message

    def _respond(self, text, stream, **settings):
        settings |= {"model": MODEL, "instructions": SYSTEM, "input": text}
        if not stream:
            return self.openai.responses.parse(**settings)
        with self.openai.responses.stream(**settings) as events:
            return events.get_final_response()

    def _message(self, text, stream, **settings):
        settings |= {"model": "claude-haiku-4-5", "max_tokens": 99, "system": SYSTEM}
        settings["messages"] = [{"role": "user", "content": text}]
        if not stream:
            return self.claude.messages.parse(**settings)
        with self.claude.messages.stream(**settings) as events:
            return events.get_final_message()

    def chat_record(self, text, stream=False):
        return self._chat(text, stream, response_format=Lamp).parsed.model_dump_json()

    def chat_label(self, text, stream=False):
        return self._chat(text, stream).content

    def chat_tool(self, text, stream=False):
        functions = [{"name": n, "parameters": p, "strict": True} for n, p in TOOLS.items()]
        tools = [{"type": "function", "function": function} for function in functions]
        [call] = self._chat(text, stream, tools=tools).tool_calls
        return call.function.name, json.loads(call.function.arguments)

    def responses_record(self, text, stream=False):
        return self._respond(text, stream, text_format=Lamp).output_parsed.model_dump_json()

    def responses_tool(self, text, stream=False):
        tools = [{"type": "function", "name": n, "parameters": p} for n, p in TOOLS.items()]
        self.response = self._respond(text, stream, tools=tools)
        [call] = self.response.output
        return call.name, json.loads(call.arguments)

    def messages_record(self, text, stream=False):
        return self._message(text, stream, output_format=Lamp).parsed_output.model_dump_json()

    def messages_tool(self, text, stream=False):
        tools = [{"name": name, "input_schema": schema} for name, schema in TOOLS.items()]
        [block] = self._message(text, stream, tools=tools).content
        return block.name, block.input


WAYS = [name for name in vars(App) if name.endswith(("_record", "_label", "_tool"))]


def messages_for(way, count, seed):
    kind = way.partition("_")[2].title()
    return [f'{kind}:\n"""{row["text"]}"""\nBe brief.' for row in lamps(count, seed)]


def spaceless(value):
    return value.replace(" ", "") if isinstance(value, str) else value


def ask_until_local(app, way, seed=5, stream=False):
    for message in messages_for(way, 60, seed):
        found = getattr(app, way)(message, stream)
        if app.source == "local":
            return message, found
    pytest.fail("nothing was answered locally")


@pytest.fixture(scope="module")
def learnt(tmp_path_factory, backbone):
    """A state in which each way is live. Half of its calls were streamed."""
    folder = tmp_path_factory.mktemp("learnt")
    with Provider(answer) as provider, takeover(folder, provider, backbone) as server:
        with closing(App(server.url)) as app:
            for way in WAYS:
                for number, message in enumerate(messages_for(way, 100, 0)):
                    assert spaceless(getattr(app, way)(message, number % 2)) == spaceless(
                        answer(message)
                    )
        until(lambda: [c["stage"] for c in listed(server.state)] == ["live"] * len(WAYS), 500)
    return folder / "state"


@pytest.fixture
def provider():
    with Provider(answer) as provider:
        yield provider


@pytest.fixture
def start(learnt, provider, backbone, tmp_path):
    shutil.copytree(learnt, tmp_path / "state")
    return lambda *options: takeover(tmp_path, provider, backbone, *options)


def test_each_client_gets_local_answers_whole_and_streamed(start, provider):
    with start() as server, closing(App(server.url)) as app:
        for way in WAYS:
            for stream in (False, True):
                message, found = ask_until_local(app, way, 5 + stream, stream)
                assert spaceless(found) == spaceless(answer(message))
                assert not any(
                    json.dumps(message).encode() in body for body in provider.bodies[-1:]
                )
    for chore in listed(server.state):
        assert chore["answered"] == 2 and chore["dollars_saved"] > 0 and chore["error_rate"] == 0.2
        assert chore["instructions"].endswith(':\n"""…"""\nBe brief.')


def test_only_a_key_that_the_upstream_accepts_is_answered_and_none_is_stored(start, provider):
    provider.keys = {"sk-dummy-first"}
    with start() as server, closing(App(server.url, "sk-dummy-first")) as app:
        message, _ = ask_until_local(app, "chat_label")
        with closing(App(server.url, "other")) as other, pytest.raises(openai.AuthenticationError):
            other.chat_label(message)
        provider.keys = set()
        with pytest.raises(openai.AuthenticationError):
            app.chat_label("Something else, which goes upstream.")
        with pytest.raises(openai.AuthenticationError):
            app.chat_label(message)
    files = [path for path in server.state.rglob("*") if path.is_file()]
    assert not any(b"sk-dummy" in path.read_bytes() for path in files)


def test_recordings_and_skills_are_private(learnt):
    private = [learnt, learnt / "chores.db", *(learnt / "skills").rglob("*")]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in private)


def test_what_is_not_understood_goes_upstream_byte_for_byte(start, provider):
    with start() as server, closing(App(server.url)) as app:
        message, _ = ask_until_local(app, "chat_label")
        system, user = {"role": "system", "content": SYSTEM}, {"role": "user", "content": message}
        image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
        changes = [
            {"n": 2},
            {"logprobs": True},
            {"store": True},
            {"new_option": 1},
            {"model": "o3"},
        ]
        changes += [{"temperature": 1.5}, {"messages": [system | {"content": "Rate it."}, user]}]
        changes += [{"messages": [system, user, {"role": "assistant", "content": "?"}, user]}]
        changes += [{"messages": [system, image]}]
        for change in changes * 2:
            body = json.dumps(
                {"model": MODEL, "messages": [system, user]} | change, indent=3
            ).encode()
            headers = {"authorization": "Bearer good"}
            reply = httpx.post(f"{server.url}/v1/chat/completions", content=body, headers=headers)
            assert (reply.headers["x-orchestra-source"], provider.bodies[-1]) == ("upstream", body)


def test_a_local_response_can_be_continued_by_its_id(start, provider):
    with start() as server, closing(App(server.url)) as app:
        message, _ = ask_until_local(app, "responses_tool")
        [call] = app.response.output
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "done"}
        app.openai.responses.create(
            model=MODEL, previous_response_id=app.response.id, input=[result]
        )
    sent = json.loads(provider.bodies[-1])
    assert "previous_response_id" not in sent and not any("id" in item for item in sent["input"])
    assert [sent["input"][0]["content"], sent["input"][1]["name"], sent["input"][2]] == [
        *(message, call.name, result)
    ]


def test_changed_answers_demote_it_for_good(start, provider):
    provider.answer = lambda message: "Neutral" if hash(message) % 3 else answer(message)
    with start() as server, closing(App(server.url)) as app:
        for message in messages_for("chat_label", 3000, 7):
            app.chat_label(message)
            if "no longer answered" in server.command.log:
                break
        until(lambda: [c for c in listed(server.state) if "disagreed" in c["note"]], 10)
    with start() as server, closing(App(server.url)) as app:
        for message in messages_for("chat_label", 20, 8):
            assert (app.chat_label(message), app.source) == (provider.answer(message), "upstream")


def test_a_burst_of_strange_texts_suspends_it_until_the_usual_ones_return(start):
    with start() as server, closing(App(server.url)) as app:
        ask_until_local(app, "chat_label")
        for number in range(60):
            app.chat_label(f'Label:\n"""where is my parcel {number}"""\nBe brief.')
        until(lambda: [chore["stage"] for chore in listed(server.state)].count("shadow") == 1, 10)
        usual = messages_for("chat_label", 400, 9)
        sources = [app.chat_label(message) and app.source for message in usual]
    assert set(sources[:10]) == {"upstream"} and "local" in sources[-100:]


def test_shadow_measures_and_never_answers(start):
    with start("--shadow") as server, closing(App(server.url)) as app:
        for message in messages_for("chat_label", 30, 7):
            assert (app.chat_label(message), app.source) == (answer(message), "upstream")
    [audited] = [chore for chore in listed(server.state) if chore["audited"]]
    assert (audited["stage"], audited["disagreement"]) == ("shadow", 0) and audited["audited"] > 15


def test_a_chore_can_be_exported_paused_and_forgotten(start, tmp_path, capsys):
    with start() as server, closing(App(server.url)) as app:
        message, _ = ask_until_local(app, "chat_record")
        id = listed(server.state)[0]["id"]

        def act(action, *options):
            return dispatch(["chores", action, id[:8], "--state", str(server.state), *options])

        def sources():
            return {app.chat_record(message) and app.source for _ in range(10)}

        assert act("export", "--output", str(tmp_path / "lamps")) == act("list") == 0
        assert act("pause") == 0 and until(lambda: sources() == {"upstream"}, 10)
        assert act("resume") == 0 and until(lambda: "local" in sources(), 10)
        assert act("forget") == 0 and until(lambda: sources() == {"upstream"}, 10)
        assert act("pause") == 2 and not (server.state / "skills" / id).exists()
    assert f"{id}  live" in capsys.readouterr().out
    with Orchestra("none") as orchestra:
        output = orchestra.run_sync(Extractor(Lamp, skill=tmp_path / "lamps"), "55 red lamp").output
    assert output.value == Lamp(colour="red")


@pytest.mark.parametrize("pattern", ["chores.db", "skills/*/*/skill.json", "skills/*/*/*/slots.*"])
def test_a_damaged_file_loses_no_request(start, tmp_path, pattern):
    for path in (tmp_path / "state").glob(pattern):
        path.write_bytes(b"damaged" * 999)
    with start() as server, closing(App(server.url)) as app:
        for message in messages_for("chat_label", 20, 7):
            assert (app.chat_label(message), app.source) == (answer(message), "upstream")
    assert [chore["stage"] for chore in listed(server.state)].count("live") < len(WAYS)


def test_a_store_that_cannot_be_written_loses_no_request(start, tmp_path):
    with closing(sqlite3.connect(tmp_path / "state/chores.db")) as db:
        db.execute("CREATE TRIGGER t BEFORE UPDATE ON chores BEGIN SELECT RAISE(FAIL, 'full'); END")
    with start() as server, closing(App(server.url)) as app:
        for message in messages_for("chat_label", 200, 7):
            assert app.chat_label(message) == answer(message)
        server.command.wait_for("Calls are only relayed while")


def test_a_killed_teacher_and_a_killed_server_lose_nothing(provider, backbone, tmp_path):
    with takeover(tmp_path, provider, backbone) as server, closing(App(server.url)) as app:
        for message in messages_for("chat_label", 100, 0):
            app.chat_label(message)
        parent = psutil.Process(server.command.process.pid)
        until(parent.children)[0].kill()
        until(lambda: "will be tried again" in (listed(server.state)[0]["note"] or ""))
        [second] = until(parent.children)
        assert app.chat_label(message) == answer(message)
        parent.kill()
        until(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE)
    with takeover(tmp_path, provider, backbone) as server, closing(App(server.url)) as app:
        until(lambda: listed(server.state)[0]["stage"] == "live")
        ask_until_local(app, "chat_label")
