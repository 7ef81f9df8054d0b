"""Installed outside the checkout, beside the OpenAI Agents SDK, whose package is `agents`."""

import json
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CHECK = """
import sys, agents, orchestra, orchestra_agents, orchestra_engine
from importlib.resources import files
from orchestra_engine.local.native.kernels import BUILT
assert agents.Runner and orchestra.Orchestra and "torch" not in sys.modules
for package in (orchestra, orchestra_agents, orchestra_engine):
    assert package.__file__.startswith(sys.prefix)
assert files("orchestra").joinpath("server/dashboard/static/index.html").is_file()
denoisers = files("orchestra_engine").joinpath("local/causal/denoisers").glob("*.safetensors")
print(BUILT, len(list(denoisers)))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository, without what git ignores."""
    copy = tmp_path_factory.mktemp("source") / "orchestra"
    ignored = [line.rstrip("/") for line in (ROOT / ".gitignore").read_text().split()]
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", *ignored))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run("git", *command, cwd=copy)
    return copy


def install(folder, *requirements, **environment):
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    run(*pip, *requirements, env=os.environ | environment)
    return python


def compact(python, folder):
    log = "\n".join(f"line {number} of a long build log" for number in range(2000))
    call = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Fix the build."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": log},
    ]
    command = [python.with_name("orchestra"), "compact", "-", "--budget", "800", "--model", "none"]
    output = run(*command, input=json.dumps(messages), cwd=folder)
    assert "Fix the build." in output
    assert len(json.dumps(json.loads(output))) < len(log) / 10


def test_a_wheel_from_the_source_archive_works_with_the_base_install(repository, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, repository)
    python = install(tmp_path, *tmp_path.glob("*.whl"), "openai-agents")
    compact(python, tmp_path)
    refused = subprocess.run(
        [python.with_name("orchestra"), "generate", "Hi"], capture_output=True, text=True
    )
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "`local` extra" in refused.stderr
    borrow_dependencies(python)
    assert run(python, "-c", CHECK, cwd=tmp_path) == "True 3\n"


def test_a_git_url_installs_even_with_no_compiler(repository, tmp_path):
    python = install(tmp_path, "--no-deps", f"git+{repository.as_uri()}", CC="false")
    borrow_dependencies(python)
    compact(python, tmp_path)
    assert run(python, "-c", CHECK, cwd=tmp_path) == "False 3\n"


def borrow_dependencies(python):
    """This environment's packages, but not its link to the checkout."""
    [packages] = python.parents[1].glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
