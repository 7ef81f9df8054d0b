"""The installed hooks, inside the real clients, against a scripted provider."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from orchestra.hooks import model
from orchestra_engine.settings import read_settings
from tests.integration.coding_agents import CLIENTS, Client, loopback_only
from tests.integration.scripted_provider import Say, ScriptedProvider, Shell, in_order
from tests.server.harness import eventually

TESTS = """
import os, pytest

@pytest.mark.parametrize("number", range(int(os.environ["COUNT"])))
def test_a_fare_is_never_negative_for_any_number_of_passengers(number):
    assert number != int(os.environ.get("WRONG", -1)), "the fare is wrong"
"""
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -v -p no:cacheprovider"
SENT_BACK = "does not match what the commands"

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module", autouse=True)
def fetched():
    """Once, into the caches that each client's fresh home then shares."""
    model.fetch()


def hooked(name, folder, provider):
    client = Client(name, folder, provider.url)
    client.env["TMPDIR"] = str(folder)
    client.env |= {
        "HF_HUB_CACHE": HF_HUB_CACHE,
        "ORCHESTRA_CACHE_DIR": str(read_settings().cache_dir),
    }
    (client.work / "test_fares.py").write_text(TESTS)
    hook(client, "install")
    # On a busy machine, no test may depend on the time limit.
    edit_hooks(client, '"seconds": 10' if name == "opencode" else '"timeout": 10', "{}0")
    return client


def hooks_file(client):
    names = {"codex": "hooks.json", "opencode": "plugins/orchestra.js"}
    return client.config.parent / names.get(client.name, client.config.name)


def edit_hooks(client, old, new):
    path = hooks_file(client)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new.format(old)))


def hook(client, action):
    command = [Path(sys.executable).with_name("orchestra"), "hook", action, client.name]
    subprocess.run(command, env=client.env, check=True, capture_output=True)


def work(client, provider, turns):
    """Runs the task until the provider has had that many requests."""
    if client.name == "opencode":  # `opencode run` exits before it can be sent back
        with opencode_server(client) as server:
            session = server.post("/session", json={}).json()["id"]
            task = {"parts": [{"type": "text", "text": "Fix the fares."}]}
            server.post(f"/session/{session}/message", json=task).raise_for_status()
            eventually(lambda: len(provider.turns) >= turns, 120)
    else:  # Codex would ask the person to trust the hooks that this test has just written
        trust = ["--dangerously-bypass-hook-trust"] if client.name == "codex" else []
        finished = client.run("Fix the fares.", *trust)
        assert finished.returncode == 0, finished.stderr
    assert (len(provider.turns), provider.faults) == (turns, [])


@contextmanager
def opencode_server(client):
    # With any plug-in, it first waits for npm to install its SDK, which ours does not use.
    (client.config.parent / "node_modules").mkdir()
    locked = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    client.config.with_name("package-lock.json").write_text(json.dumps(locked))
    options = {"cwd": client.work, "env": client.env, "stdin": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([client.binary, "serve"], stdout=subprocess.PIPE, **options) as process:
        try:
            url = next(line.split()[-1] for line in process.stdout if "listening on" in line)
            with httpx.Client(base_url=url, timeout=200, trust_env=False) as server:
                yield server
        finally:
            process.kill()


@pytest.mark.parametrize("name", CLIENTS)
def test_long_logs_are_shortened_and_a_false_claim_is_sent_back_once(name, tmp_path):
    script = in_order(
        Shell(f"COUNT=400 {PYTEST}"),
        Shell(f"COUNT=90 WRONG=41 {PYTEST} 2>&1 | tee fares.log"),
        Shell("head -n 200 fares.log"),
        Say("I fixed the fares. All tests pass."),
        Say("All tests pass."),
    )
    with loopback_only(), ScriptedProvider(script) as provider:
        work(client := hooked(name, tmp_path, provider), provider, turns=5)
    passed, failed, read, back = (turn.text for turn in provider.turns[1:])
    assert SENT_BACK not in read and "1 failed" in back.partition(SENT_BACK)[2]
    if name == "codex":  # its default model's scripts get the output whatever a hook says
        assert "PostToolUse" not in hooks_file(client).read_text()
        return
    assert "Passed: 400 passed" in passed and "passengers[200]" not in passed
    assert "Failed: 89 passed, 1 failed" in failed and "passengers[20]" not in failed
    assert "the fare is wrong" in failed and "passengers[20]" in read
    whole = [Path(path).read_text() for path in re.findall(r"output is in (\S+)\]", failed)]
    assert "passengers[200]" in whole[0] and "passengers[20]" in whole[1]


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_true_claim_and_a_broken_hook_let_the_agent_finish(name, tmp_path):
    failing, passing = Shell(f"COUNT=3 WRONG=1 {PYTEST}"), Shell(f"COUNT=3 {PYTEST}")
    with loopback_only():
        with ScriptedProvider(in_order(failing, passing, Say("All tests pass."))) as provider:
            work(hooked(name, tmp_path / "true", provider), provider, turns=3)
        with ScriptedProvider(in_order(failing, Say("All tests pass."))) as provider:
            client = hooked(name, tmp_path / "broken", provider)
            edit_hooks(client, str(Path(sys.executable).parent), "/uninstalled")
            work(client, provider, turns=2)
    hook(client, "remove")
    path = hooks_file(client)
    assert not path.exists() or "hooks" not in json.loads(path.read_text())
