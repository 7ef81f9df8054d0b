"""`orchestra serve --replicas` on a real Ray cluster, in a network of loopback alone."""

import ipaddress
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
import psutil
import pytest

from orchestra.tracing.store import TraceStore
from tests.integration.coding_agents import loopback_only
from tests.server.harness import CHAT, command_server, eventually

MODULE = """
import os
from pathlib import Path
import anyio
from orchestra import Orchestra, agent
from orchestra.testing import FunctionModel

async def answer(request):
    held = request.messages[-1]["content"].startswith("hold")
    while held and not Path(__file__).with_name("release").exists():
        await anyio.sleep(0.05)
    await anyio.sleep(0.05)
    return f"replica {os.getpid()}"

model = FunctionModel(answer)

@agent
async def running(ctx, _: str) -> int:
    return model.running

@agent
async def home(ctx, _: str) -> str:
    return str(Path.home())

app = Orchestra(model, agents=[running, home], store=True)
"""

pytestmark = pytest.mark.timeout(600)


@contextmanager
def serve(folder, home, options, **variables):
    """With a cleared environment."""
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    variables |= {"HOME": str(home), "HF_HUB_OFFLINE": "1", "ORCHESTRA_API_KEY": "secret"}
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        for name in os.environ.keys() - kept.keys():
            patch.delenv(name)
        command = stack.enter_context(
            command_server(folder, "serve", *options.split(), env=variables)
        )
        command.client.headers["authorization"] = "Bearer secret"
        command.home = home
        patch.undo()
        yield command


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ray")
    (folder / "my_module.py").write_text(MODULE)
    with loopback_only(), serve(folder, folder, "my_module:app --replicas 2") as command:
        yield command
        children = psutil.Process(command.process.pid).children(recursive=True)
        assert command.stop() == 0, command.log
    eventually(lambda: not any(map(is_alive, children)))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def chat(*texts, **fields):
    return {"messages": [{"role": "user", "content": text} for text in texts], **fields}


def replica_of(response):
    assert response.status_code == 200, response.text
    return int(response.json()["choices"][0]["message"]["content"].split()[1])


def replicas(server):
    return {
        replica_of(server.post(CHAT, json=chat("Hi", prompt_cache_key=k)))
        for k in "abcdefghijklmnopqrstuvwx"
    }


def sockets(command):
    head = psutil.Process(command.process.pid)
    for process in [head, *head.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            yield from ((process, connection) for connection in process.net_connections("inet"))


def test_only_the_replicas_listen_beyond_loopback_and_they_ask_for_the_token(command):
    found = list(sockets(command))
    assert len(found) > 10
    exposed = [
        (process.pid, connection.laddr.port)
        for process, connection in found
        if not ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:")).is_loopback
    ]
    assert {pid for pid, _ in exposed} <= replicas(command.client)
    for _, port in exposed:
        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            with pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=60)
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_ray_is_told_that_it_is_in_no_cloud_and_replicas_keep_the_users_home(command):
    children = psutil.Process(command.process.pid).children(recursive=True)
    [asker] = [p for p in children if any(part.endswith("dashboard.py") for part in p.cmdline())]
    assert Path(asker.environ()["HOME"], "ray_bootstrap_config.yaml").exists()
    assert command.client.post("/v1/agents/home", json="").json() == str(command.home)


def test_a_shared_prefix_goes_to_one_replica_and_all_traces_to_one_store(command):
    server = command.client
    homes, run_ids = set(), set()
    for number in range(20):
        turns = [server.post(CHAT, json=chat(f"{number} " * 600, turn)) for turn in "abc"]
        [home] = set(map(replica_of, turns))
        homes.add(home)
        run_ids.update(turn.headers["x-run-id"] for turn in turns)
    assert len(homes) == 2
    eventually(
        lambda: run_ids <= {r["id"] for r in server.get("/api/runs?limit=999").json()["runs"]}
    )
    run = server.get(f"/api/runs/{run_ids.pop()}").json()
    assert [step["name"] for step in run["steps"]] == ["chat", "chat fake"]
    assert run["usage"]["output_tokens"] == 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_reaches_the_replica(command, stream):
    server = command.client

    def running():  # over both replicas, since short requests are spread
        return max(server.post("/v1/agents/running", json="").json() for _ in range(20))

    with server.begin(CHAT, chat("hold", stream=stream)):
        eventually(running)
    eventually(lambda: not running())


def test_streams_and_errors_cross_from_the_replicas(command):
    events, is_done = command.client.events(CHAT, chat("Hi"))
    assert is_done and events[0]["choices"][0]["delta"]["content"] == "replica"
    assert command.client.post("/v1/agents/running", json=[]).status_code == 400


def test_a_replica_killed_under_load_loses_no_request_and_comes_back(command):
    server, stop = command.client, threading.Event()
    before = replicas(server)
    victim = replica_of(server.post(CHAT, json=chat("Hi", prompt_cache_key="victim")))

    def client():
        responses = []
        while not stop.wait(0.2):
            responses.append(server.post(CHAT, json=chat("Hi")))
        return responses

    with ThreadPoolExecutor(8) as pool:
        try:
            body = chat("hold", prompt_cache_key="victim")
            held = [pool.submit(server.post, CHAT, json={**body, "stream": s}) for s in (0, 1)]
            eventually(lambda: server.post("/v1/agents/running", json="").json() == 2)
            clients = [pool.submit(client) for _ in range(4)]
            answered = server.metric("orchestra_requests_total")
            eventually(lambda: server.metric("orchestra_requests_total") > answered + 8)
            psutil.Process(victim).kill()
            assert [h.result().json()["error"]["code"] for h in held] == ["replica_lost"] * 2
            assert server.get("/healthz").status_code == 200
            after = eventually(lambda: (now := replicas(server)) - before and now, 180)
        finally:
            stop.set()
    assert len(before) == len(after) == 2 and victim not in after
    for response in [r for c in clients for r in c.result()] + [h.result() for h in held]:
        assert response.status_code in (200, 503)
        assert response.status_code == 200 or response.headers["retry-after"]


def test_a_second_server_joins_the_cluster_by_address(command, tmp_path):
    [port] = {
        connection.laddr.port
        for process, connection in sockets(command)
        if process.name() == "gcs_server" and connection.status == "LISTEN"
    }
    options = f"--model none --replicas 1 --replica-cpus 0 --ray-address 127.0.0.1:{port}"
    arguments = tmp_path, command.home, options
    with (
        pytest.raises(AssertionError, match="Set RAY_AUTH_TOKEN"),
        serve(*arguments, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="another"),
    ):
        pass
    with serve(*arguments, RAY_AUTH_MODE="token") as second:
        response = second.client.post("/v1/agents/validator", json={"value": 1, "schema": {}})
        assert response.json()["verdict"] == "pass"
        assert second.stop() == 0
    assert TraceStore(tmp_path / "traces.db").tree(response.headers["x-run-id"]).status == "ok"
    assert command.client.get("/healthz").status_code == 200


def test_an_agent_streams_from_a_replica_and_a_session_needs_a_database(command):
    events = command.client.post("/v1/agents/running?stream=true", json="").text
    assert [line for line in events.split("\n") if "event:" in line] == [
        "event: run",
        "event: done",
    ]
    assert command.client.post("/v1/agents/running?stream=true", json=[]).status_code == 400
    refusal = command.client.post("/v1/agents/running?session=s", json="")
    assert "only through a database" in refusal.json()["error"]["message"]
