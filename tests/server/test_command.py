"""`orchestra serve` and `orchestra trace ui` as processes."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra import Orchestra, Request, agent
from orchestra.cli import dispatch
from orchestra.http.listening import listen
from orchestra.tracing.store import TraceStore
from tests.server.harness import HELLO, command_server, eventually

MODULE = """
from pathlib import Path
import anyio
from orchestra import Orchestra, agent
from orchestra.testing import FunctionModel

@agent
async def wait(ctx, file: str) -> str:
    while not Path(file).exists():
        await anyio.sleep(0.01)
    return "done"

app = Orchestra(FunctionModel(lambda request: "Hi there"), agents=[wait])
"""


def test_a_users_app_shares_a_trace_with_its_caller_and_drains_on_sigterm(tmp_path):
    (tmp_path / "my_module.py").write_text(MODULE)

    @agent
    async def greet(ctx, _: None) -> str:
        return (await ctx.complete(Request(messages=HELLO["messages"]))).text

    with (
        command_server(tmp_path, "serve", "my_module:app") as command,
        ThreadPoolExecutor() as pool,
    ):
        server = command.client
        with Orchestra(f"default@{server.url}/v1", store=tmp_path / "traces.db") as orchestra:
            result = orchestra.run_sync(greet, None)
        assert result.output == "Hi there"

        waiting = pool.submit(server.post, "/v1/agents/wait", json="go")
        eventually(lambda: server.metric("orchestra_open_requests"))
        command.process.send_signal(signal.SIGTERM)
        eventually(lambda: server.get("/healthz").status_code == 503)
        (tmp_path / "go").touch()
        assert waiting.result().json() == "done"
        assert command.process.wait(60) == 0 and "Traceback" not in command.log

    tree = TraceStore(tmp_path / "traces.db").tree(result.id)
    assert [step.label for step in tree] == ["greet", "chat default", "chat", "chat fake"]
    assert tree.usage.output_tokens == 2

    with command_server(tmp_path, "trace", "ui", ready=r"127\.0\.0\.1:(\d+)") as command:
        assert command.client.get("/api/runs").json()["total"] == 3
        assert command.client.get("/v1/models").status_code == 404
        assert command.stop() == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--host 0.0.0.0", "ORCHESTRA_API_KEY"),
        ("--ray-address auto", "--replicas"),
        ("--replicas 2 --ray-address ray://localhost:1", "ray"),
        ("--tools absent.json", "absent.json"),
        ("org/model", "--model"),
        ("absent:app", "No module named 'absent'"),
        ("broken:app", "broken.py:2"),
        ("mine:nothing", "no 'nothing'"),
        ("mine.py:Path", "type type"),
        ("mine:app --model none", "its own models"),
        ("--model ftp://localhost", "bare URL"),
    ],
)
def test_bad_arguments_exit_2_with_the_cause(arguments, cause, tmp_path, monkeypatch, capsys):
    (tmp_path / "mine.py").write_text(MODULE)
    (tmp_path / "broken.py").write_text("\n1 / 0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("ORCHESTRA_API_KEY", raising=False)
    assert dispatch(["serve", "--port", "0", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]


def test_a_port_that_is_taken(capsys):
    with listen("127.0.0.1", 0) as taken:
        assert dispatch(["serve", "--port", str(taken.getsockname()[1])]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "in use" in line and "--port" in line
