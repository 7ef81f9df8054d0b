"""Real coding agents, each with a fresh home, a dummy key and no network but loopback.

    with loopback_only(), ScriptedProvider(script) as provider:  # in this order
        client = Client("claude", tmp_path, provider.url)
        finished = client.run("Fix the tests.")

`scripts/install_clients.sh` installs them.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from orchestra_engine.hub import load_tokenizer

ROOT = Path(__file__).parents[2]
CLIENTS = ("claude", "codex", "opencode")
KEY = "not-a-real-key-0123456789"
_BINARIES = {
    "claude": "@anthropic-ai/claude-code-*/claude",
    "codex": "@openai/codex-*/vendor/*/bin/codex",
    "opencode": "opencode-*/bin/opencode",
}
_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1


@contextmanager
def loopback_only():
    """Moves this thread, and the threads and processes that it starts, to a new namespace."""
    if sys.platform != "linux":
        pytest.skip("real clients run only in a network namespace, which needs Linux")
    load_tokenizer()  # while the hub can be reached
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outer:
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip("real clients need a network namespace: try `unshare -rn pytest ...`")
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            yield
        finally:
            assert libc.setns(outer.fileno(), _CLONE_NEWNET) == 0


class Client:
    """Set up as its user would have it, on its default model, with `url` as the provider.

    Change `env`, or the files under `home` and `work`, before `run`. `config` is its own file of
    settings. Codex keeps its sandbox, in which it may read anything and write in `work`.
    """

    def __init__(self, name, folder, url):
        installed = Path(os.environ.get("ORCHESTRA_TEST_CLIENTS") or ROOT / ".venv" / "clients")
        found = sorted(
            (installed / "node_modules").glob(_BINARIES[name]), key=lambda p: len(str(p))
        )
        if not found:
            pytest.skip(f"{name} is not installed: run scripts/install_clients.sh")
        self.name, self.binary = name, found[0].resolve()
        self.home, self.work = Path(folder, "home"), Path(folder, "work")
        self.work.mkdir(parents=True, exist_ok=True)
        paths = (self.binary.parent, Path(sys.executable).parent, "/usr/local/bin:/usr/bin:/bin")
        self.env = {
            "HOME": str(self.home),
            "PATH": ":".join(map(str, paths)),
            "PYTHONPATH": f"{ROOT}:{ROOT / 'engine'}:{ROOT / 'agents'}",
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "HF_HUB_OFFLINE": "1",
            "DO_NOT_TRACK": "1",
        }
        place, settings = getattr(self, f"_set_up_{name}")(url)
        self.config = self.home / place
        self.config.parent.mkdir(parents=True, exist_ok=True)
        self.config.write_text(settings)

    def arguments(self, task, *more):
        """For one task, headless."""
        start = {"claude": ["-p"], "codex": ["exec", "--skip-git-repo-check"], "opencode": ["run"]}
        if self.name == "claude":  # some of its options take any number of values
            return [*start[self.name], task, *more]
        return [*start[self.name], *more, task]

    def run(self, task, *more, launcher=None, timeout=280):
        """`launcher` stands in for the binary, as `["orchestra", "wrap", "claude", "--"]` does."""
        return subprocess.run(
            [*(launcher or [self.binary]), *self.arguments(task, *more)],
            cwd=self.work,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def _set_up_claude(self, url):
        self.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}
        self.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_TELEMETRY": "1"}
        permissions = {"defaultMode": "default", "allow": ["Bash"]}
        return ".claude/settings.json", json.dumps({"permissions": permissions})

    def _set_up_codex(self, url):
        # Its sandbox makes and removes mount points in every writable folder, so two that share
        # /tmp can break each other's commands.
        (scratch := self.work.with_name("scratch")).mkdir(exist_ok=True)
        self.env |= {"SCRIPTED_KEY": KEY, "TMPDIR": str(scratch)}
        lines = [
            'model_provider = "scripted"',
            'sandbox_mode = "workspace-write"',
            "sandbox_workspace_write.exclude_slash_tmp = true",
            "check_for_update_on_startup = false",
            "analytics.enabled = false",
            "feedback.enabled = false",
            "[model_providers.scripted]",
            'name = "scripted"',
            f'base_url = "{url}/v1"',
            'env_key = "SCRIPTED_KEY"',
        ]
        return ".codex/config.toml", "\n".join(lines) + "\n"

    def _set_up_opencode(self, url):
        for switch in ("MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "AUTOUPDATE"):
            self.env[f"OPENCODE_DISABLE_{switch}"] = "1"
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "models": {"scripted": {"limit": {"context": 200_000, "output": 8_000}}},
            "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
        }
        settings = {
            "$schema": "https://opencode.ai/config.json",
            "model": "scripted/scripted",
            "share": "disabled",
            "enabled_providers": ["scripted"],
            "provider": {"scripted": provider},
        }
        return ".config/opencode/opencode.json", json.dumps(settings)
