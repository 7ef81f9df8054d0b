"""Real servers that are killed with SIGKILL."""

import shutil
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from orchestra.tracing.store import TraceStore
from tests.server.harness import command_server, eventually


@contextmanager
def server(folder, database):
    shutil.copy(Path(__file__).with_name("crashing_app.py"), folder)
    env = {"RUNS_DATABASE": str(database)}
    with command_server(folder, "serve", "crashing_app:app", env=env) as command:
        yield command


def calls(folder):
    log = folder / "calls.txt"
    return Counter(log.read_text().splitlines() if log.exists() else [])


def kill(command):
    command.process.kill()
    command.process.wait()


def ended(client, run_id):
    def find():
        run = client.get(f"/v1/runs/{run_id}").json()
        return run["status"] not in ("running", "interrupted") and run

    return eventually(find)


def begin_fan_out(command, folder):
    """Its id, once all branches but one have finished. The client has hung up by then."""
    (folder / "hold").touch()
    with command.client.stream("POST", "/v1/agents/fan_out?stream=true", json=6) as response:
        run_id = response.headers["x-run-id"]
    awaited = ["fetch 3", *(f"kept {number}" for number in (0, 1, 2, 4, 5))]
    eventually(lambda: all(calls(folder)[call] for call in awaited))
    return run_id


def check_fan_out_ended(client, folder, run_id):
    run = ended(client, run_id)
    assert (run["status"], run["output"], run["usage"]["output_tokens"]) == ("ok", 150, 6)
    made = {call: count for call, count in calls(folder).items() if not call.startswith("kept")}
    once = {f"{kind} {number}": 1 for kind in ("model", "fetch") for number in range(6)}
    assert made == once | {"fetch 3": 2}  # it was in flight at the kill


def check_a_killed_fan_out_goes_on(folder, database):
    with server(folder, database) as first:
        run_id = begin_fan_out(first, folder)
        assert first.client.get(f"/v1/runs/{run_id}").json()["status"] == "running"
        kill(first)
    (folder / "hold").unlink()
    with server(folder, database) as second:
        check_fan_out_ended(second.client, folder, run_id)
    store = TraceStore(folder / "traces.db")
    assert [(run.id, run.status) for run in store.runs()] == [(run_id, "ok")]
    steps = Counter((step.kind, step.status) for step in store.tree(run_id))
    assert (steps["chat", "ok"], steps["tool", "ok"]) == (6, 6)


def check_an_approved_tool_is_not_run_again(folder, database):
    (folder / "hold").touch()
    with server(folder, database) as first:
        run = first.client.post("/v1/agents/payment", json=5).json()
        path = f"/v1/approvals/{run['approvals'][0]['id']}"
        with first.client.begin(path, {"approved": True}):
            eventually(lambda: calls(folder)["pay 5"])
            kill(first)
    (folder / "hold").unlink()
    with server(folder, database) as second:
        assert "may or may not have taken effect" in ended(second.client, run["id"])["error"]
        assert second.client.post(path, json={"approved": True}).status_code == 409
    assert calls(folder) == {"pay 5": 1}
