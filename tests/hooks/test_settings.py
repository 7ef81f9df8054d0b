import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from orchestra.cli import dispatch
from orchestra.hooks import model
from orchestra_engine.local.native import kernels

THEIRS = {"type": "command", "command": "say done"}
SETTINGS = {"model": "größer", "hooks": {"Stop": [{"hooks": [THEIRS]}], "SessionEnd": []}}


@pytest.fixture
def hook(tmp_path, monkeypatch, capsys):
    model.fetch()  # into the usual cache, and not the home that is made here
    capsys.readouterr()
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return lambda *arguments: (dispatch(["hook", *arguments]), *capsys.readouterr())


@pytest.fixture
def settings(tmp_path):
    (tmp_path / ".claude").mkdir()
    return tmp_path / ".claude" / "settings.json"


@pytest.mark.parametrize(
    ("arguments", "place"),
    [
        ("claude", ".claude/settings.json"),
        ("claude --project", "project/.claude/settings.local.json"),
        ("codex", ".codex/hooks.json"),
        ("codex --project", "project/.codex/hooks.json"),
        ("opencode", ".config/opencode/plugins/orchestra.js"),
        ("opencode --project", "project/.opencode/plugins/orchestra.js"),
    ],
)
def test_what_is_printed_is_installed_and_removed(hook, tmp_path, arguments, place):
    client, *options = arguments.split()
    for _ in range(2):
        assert hook("install", client, *options)[:2] == (0, "")
        assert (tmp_path / place).read_text() == hook("print", client)[1]
    assert "Removed" in hook("remove", client, *options)[2]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert "no hooks" in hook("remove", client, *options)[2]


def test_the_users_own_settings_stay(hook, settings, tmp_path):
    (real := tmp_path / "dotfile.json").write_text(json.dumps(SETTINGS), "utf-8-sig")
    real.chmod(0o600)
    settings.symlink_to(real)
    hook("install")
    hook("install", "--only", "claims")
    installed = json.loads(real.read_bytes())
    assert [*installed["hooks"]] == ["Stop", "SessionEnd"] and len(installed["hooks"]["Stop"]) == 2
    hook("remove")
    assert json.loads(real.read_bytes()) == SETTINGS
    assert settings.is_symlink() and real.stat().st_mode & 0o777 == 0o600


def test_a_hook_that_the_user_put_beside_ours_stays(hook, settings):
    both = json.loads(hook("print", "--only", "claims")[1])
    both["hooks"]["Stop"][0]["hooks"].append(THEIRS)
    settings.write_text(json.dumps(both))
    hook("remove")
    assert json.loads(settings.read_bytes()) == {"hooks": {"Stop": [{"hooks": [THEIRS]}]}}


@pytest.mark.parametrize(
    "content", [b'{"a": 1,}', b"[]", b'{"hooks": []}', b'{"hooks": {"Stop": {}}}', b"\xff\xfe{\0"]
)
def test_settings_that_cannot_be_read_are_left_as_they_are(hook, settings, content):
    settings.write_bytes(content)
    for action in ("install", "remove"):
        status, _, err = hook(action)
        assert (status, err.count("\n"), settings.read_bytes()) == (2, 1, content)


def test_another_plug_in_of_the_same_name_is_left_as_it_is(hook, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (path := tmp_path / "opencode" / "plugins" / "orchestra.js").parent.mkdir(parents=True)
    path.write_text("// Mine.")
    assert hook("install", "opencode")[0] == hook("remove", "opencode")[0] == 2
    assert path.read_text() == "// Mine."


@pytest.mark.parametrize("form", ["{} && say done", "lint.sh; {}", "QUIET=1 {}", "{} | tee 'log"])
def test_the_persons_own_handler_that_chains_ours_stays(hook, settings, form):
    theirs = json.loads(hook("print", "--only", "claims")[1])
    [handler] = theirs["hooks"]["Stop"][0]["hooks"]
    handler["command"] = form.format(handler["command"])
    settings.write_text(json.dumps(theirs))
    hook("install")
    hook("remove")
    assert json.loads(settings.read_bytes()) == theirs


@pytest.mark.skipif(os.name == "nt" or os.getuid(), reason="only root can give a file away")
def test_the_file_keeps_its_owner(hook, settings):
    settings.write_text("{}")
    os.chown(settings, 1234, 5678)
    hook("install")
    assert (settings.stat().st_uid, settings.stat().st_gid) == (1234, 5678)


def test_codex_gets_no_output_hook_and_is_told_so(hook):
    _, out, err = hook("print", "codex")
    assert [*json.loads(out)["hooks"]] == ["Stop"] and "left out" in err


def test_no_hook_is_installed_without_its_model(tmp_path):
    env = os.environ | {"CLAUDE_CONFIG_DIR": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    env["HF_HUB_CACHE"] = str(tmp_path / "empty")
    command = [Path(sys.executable).with_name("orchestra"), "hook", "install"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode and "--only output" in done.stderr
    assert not (tmp_path / "settings.json").exists()
    subprocess.run([*command, "--only", "output"], env=env, check=True, capture_output=True)
    assert "PostToolUse" in (tmp_path / "settings.json").read_text()


def test_install_says_when_the_kernels_are_missing(hook, monkeypatch):
    assert "C compiler" not in hook("install")[2] or not kernels.instruction_sets()
    monkeypatch.setattr(kernels, "BUILT", False)
    status, _, err = hook("install")
    assert status == 0 and "C compiler" in err
