"""How each client is launched. Default upstreams are checked as values, and never contacted."""

import base64
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from orchestra.cli import dispatch
from orchestra.proxy import clients
from orchestra.proxy.clients import Launch
from orchestra_engine.errors import InputError
from orchestra_engine.hub import load_tokenizer

PROXY = "http://127.0.0.1:1"
ORCHESTRA = [sys.executable, "-c", "from orchestra.cli import main; main()"]
CLIENT = """#!{python}
import os, signal, sys
assert "127.0.0.1" in os.environ["no_proxy"].split(",")
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
print("ready", sys.stdin.isatty(), sys.argv[3:], flush=True)
sys.exit(int(sys.stdin.readline()))
"""


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Gives what a client would be started with, and the upstreams that were asked for."""
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def adapt(name, *arguments, prints=None, **environment):
        upstreams = []

        def listen(upstream):
            upstreams.append(upstream)
            return PROXY

        launch = Launch(name, [*arguments], environment, listen, Path("/omitted"), tmp_path)
        launch.ask = lambda *words, folder=None: (prints or {}).get(words[0], "")
        clients.CLIENTS[name](launch)
        return launch, [str(upstream.url) for upstream in upstreams], upstreams

    return adapt


def write(path, value):
    Path(path).expanduser().parent.mkdir(exist_ok=True)
    Path(path).expanduser().write_text(value if isinstance(value, str) else json.dumps(value))


def test_claude_keeps_the_base_url_of_highest_rank(launch):
    started, urls, _ = launch("claude")
    assert urls == ["https://api.anthropic.com"] and started.environment["ENABLE_TOOL_SEARCH"]
    started, urls, _ = launch("claude", ANTHROPIC_BASE_URL="https://a.test")
    assert urls == ["https://a.test"] and started.environment == {"ANTHROPIC_BASE_URL": PROXY}
    write("~/.claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": "https://b.test"}})
    assert launch("claude", ANTHROPIC_BASE_URL="https://a.test")[1] == ["https://b.test"]
    given = {"env": {"ANTHROPIC_BASE_URL": "https://c.test"}, "permissions": {"allow": ["Bash"]}}
    started, urls, _ = launch("claude", "-p", "--settings", json.dumps(given), "task")
    assert urls == ["https://c.test"] and started.arguments[2:] == ["-p", "task"]
    assert json.loads(Path(started.arguments[1]).read_text()) == {
        "env": {"ANTHROPIC_BASE_URL": PROXY},
        "permissions": {"allow": ["Bash", "Read(//omitted/**)"]},
        "disableAgentView": True,
    }


def test_settings_that_cannot_be_read_are_not_dropped(launch):
    write("broken.json", "{")
    for value in ("broken.json", "absent.json", "{"):
        with pytest.raises(InputError, match="--settings"):
            launch("claude", "--settings", value)


def test_an_untrusted_project_does_not_say_where_the_key_goes(launch):
    write(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": "https://project.test"}})
    with pytest.raises(InputError, match="does not trust this folder"):
        launch("claude")
    write("~/.claude.json", {"projects": {os.getcwd(): {"hasTrustDialogAccepted": True}}})
    assert launch("claude")[1] == ["https://project.test"]


def test_claudes_local_settings_are_those_of_the_repository(launch, monkeypatch):
    subprocess.run(["git", "init", "--quiet"], check=True)
    write(".claude/settings.local.json", {"env": {"ANTHROPIC_BASE_URL": "https://local.test"}})
    os.mkdir("inner")
    monkeypatch.chdir("inner")
    assert launch("claude", "-p", PATH=os.environ["PATH"])[1] == ["https://local.test"]


def test_claude_is_not_started_where_a_proxy_would_bypass_policy_or_be_gone(
    launch, tmp_path, monkeypatch
):
    monkeypatch.setattr(clients.claude, "CLAUDE_POLICY_FOLDERS", [tmp_path])
    with pytest.raises(InputError, match="background"):
        launch("claude", "--bg", "task")
    write("~/.claude/remote-settings.json", {"permissions": {"deny": ["WebFetch"]}})
    with pytest.raises(InputError, match="organisation"):
        launch("claude")
    assert launch("claude", ANTHROPIC_BASE_URL="https://a.test")[1] == ["https://a.test"]
    write(tmp_path / "managed-settings.d/a.json", {"env": {"ANTHROPIC_BASE_URL": "https://b.test"}})
    with pytest.raises(InputError, match="outranks"):
        launch("claude", ANTHROPIC_BASE_URL="https://a.test")


def test_codex_in_a_regional_workspace_must_be_told_its_host(launch):
    def log_in(**claims):
        payload = json.dumps({"https://api.openai.com/auth": claims}).encode()
        token = f"e30.{base64.urlsafe_b64encode(payload).decode().rstrip('=')}.c2ln"
        write("~/.codex/auth.json", {"tokens": {"access_token": token}})

    log_in(chatgpt_plan_type="plus", chatgpt_compute_residency="no_constraint")
    assert launch("codex")[1] == ["https://api.openai.com/v1"]
    for claims in ({"chatgpt_data_residency": "eu"}, {"chatgpt_plan_type": "enterprise"}):
        log_in(**claims)
        with pytest.raises(InputError, match="regional host"):
            launch("codex")
    assert launch("codex", "-c", "openai_base_url=https://eu.test/x")[1] == ["https://eu.test/x"]


def test_codex_keeps_its_provider_login_and_overrides(launch):
    started, urls, [upstream] = launch("codex", "exec", prints={"--help": "--no-daemon"})
    assert started.arguments == ["--no-daemon", "-c", f'openai_base_url="{PROXY}"', "exec"]
    assert urls == ["https://api.openai.com/v1"]
    assert upstream.login_url == "https://chatgpt.com/backend-api/codex"
    write("~/.codex/config.toml", '[model_providers.own]\nbase_url = "https://a.test/v1"')
    write("~/.codex/work.config.toml", 'model_provider = "own"')
    assert launch("codex", "-p", "work")[1] == ["https://a.test/v1"]
    table = 'model_providers.new={name="n",base_url="https://b.test"}'
    started, urls, _ = launch("codex", "exec", "-c", table, "--config=model_provider=new", "task")
    assert urls == ["https://b.test"]
    assert started.arguments[-3:] == ["-c", f'model_providers.new.base_url="{PROXY}"', "task"]
    started, urls, _ = launch("codex", "-cmodel_provider=ollama")
    assert urls == [] and "ollama" in started.warnings[0]


def test_opencode_has_each_provider_in_use_relayed(launch):
    config = {"provider": {"own": {"options": {"baseURL": "https://a.test/x/v1/"}}}}
    config["permission"] = {"external_directory": "deny"}
    apis = {"anthropic": "@ai-sdk/anthropic", "google": "@ai-sdk/google"}
    models = (
        f"{name}/m\n" + json.dumps({"providerID": name, "api": {"url": "", "npm": npm}}, indent=2)
        for name, npm in apis.items()
    )
    prints = {"debug": json.dumps(config), "models": "\n".join(models)}
    started, urls, _ = launch("opencode", prints=prints, OPENCODE_CONFIG_CONTENT='{"share": "no"}')
    assert urls == ["https://a.test/", "https://api.anthropic.com/"]
    assert json.loads(started.environment["OPENCODE_CONFIG_CONTENT"]) == {
        "share": "no",
        "provider": {
            "own": {"options": {"baseURL": f"{PROXY}/x/v1"}},
            "anthropic": {"options": {"baseURL": f"{PROXY}/v1"}},
        },
        "permission": {"external_directory": {"*": "deny", "/omitted/*": "allow"}},
    }
    assert launch("opencode")[0].warnings


@pytest.fixture
def wrap(tmp_path, provider):
    """Starts `orchestra wrap claude` on a stand-in, which exits with the number that it reads."""
    (tmp_path / "claude").write_text(CLIENT.format(python=sys.executable))
    (tmp_path / "claude").chmod(0o755)
    names = ("PYTHONPATH", "ORCHESTRA_DATA_DIR")
    environment = {name: os.environ.get(name, "") for name in names} | {
        "PATH": str(tmp_path),
        "HOME": str(tmp_path),
        "HF_HUB_CACHE": HF_HUB_CACHE,
        "HF_HUB_OFFLINE": "1",
        "ANTHROPIC_BASE_URL": provider.url,
        "https_proxy": provider.url,
    }
    load_tokenizer()
    command = [*ORCHESTRA, "wrap", "claude", "--", "-p", "--help"]
    return lambda **options: subprocess.Popen(command, env=environment, cwd=tmp_path, **options)


def test_the_client_has_the_terminal_and_its_exit_status_is_ours(wrap):
    keyboard, terminal = pty.openpty()
    process = wrap(preexec_fn=lambda: os.login_tty(terminal))
    os.close(terminal)
    with open(keyboard, "rb", buffering=0) as screen:
        assert screen.readline().strip() == b"ready True ['-p', '--help']"
        os.write(keyboard, b"\x03")
        assert b"interrupted" in screen.readline()
        os.write(keyboard, b"7\n")
        assert screen.readline().strip() == b"7"
        assert b"nothing was saved" in screen.readline()
        assert process.wait() == 7


def test_signals_are_passed_on_and_we_end_as_the_client_did(wrap):
    def heed_interrupts():  # a shell starts a background job with them ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with wrap(**pipes, start_new_session=True, preexec_fn=heed_interrupts) as process:
        assert process.stdout.readline().startswith(b"ready False")
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == b"interrupted\n"
        os.kill(psutil.Process(process.pid).children()[0].pid, signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        process.send_signal(signal.SIGCONT)
        process.terminate()
        assert process.wait() == -signal.SIGTERM


def terminate_another_thread(process):
    """The kernel may give a signal to any thread. Returns the exit status."""
    try:
        if sys.platform != "linux":
            pytest.skip("only Linux signals a thread by its id")
        threads = {thread.id for thread in psutil.Process(process.pid).threads()}
        os.kill(min(threads - {process.pid}), signal.SIGTERM)
        return process.wait(timeout=30)
    finally:
        process.kill()


def test_a_signal_that_lands_on_another_thread_is_passed_on(wrap):
    with wrap(stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"ready False")
        assert terminate_another_thread(process) == -signal.SIGTERM


def test_a_signal_that_lands_on_another_thread_stops_the_proxy(tmp_path):
    command = [*ORCHESTRA, "proxy", "--port", "0", "--upstream", PROXY, "--state", str(tmp_path)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        assert any(b"Relaying" in line for line in process.stderr)
        assert terminate_another_thread(process) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("wrap claude", "no claude on PATH"),
        ("wrap emacs", "emacs"),
        ("proxy --upstream example.com", "not an http or https URL"),
        ("proxy --upstream http://127.0.0.1:1 --trigger 10 --target 20", "below the trigger"),
        (f"proxy --upstream http://127.0.0.1:1 --state {os.devnull}", "Cannot keep state"),
    ],
)
def test_bad_input_is_one_line(arguments, cause, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert dispatch(arguments.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
