"""The lowest releases that pyproject.toml admits, with no torch and no compiler."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integration.test_install import repository, run  # noqa: F401

SUITES = [
    "tests/mcp",
    "tests/text",
    "tests/hosted/test_replies.py",
    "tests/server/test_agents.py",
    "tests/server/test_guards.py",
]


@pytest.mark.timeout(900)
def test_the_lowest_releases_pass_the_torch_free_tests(repository, tmp_path):  # noqa: F811
    uv, python = Path(sys.executable).with_name("uv"), tmp_path / "venv/bin/python"
    run(uv, "venv", "--python", sys.executable, tmp_path / "venv")
    install = [uv, "pip", "install", "--system-certs", "--python", python]
    lowest = ["--resolution", "lowest-direct", "--only-binary", ":all:", "-r", "pyproject.toml"]
    run(*install, *lowest, "--extra", "serve", "--extra", "mcp", cwd=repository)
    run(*install, "--no-deps", repository, env=os.environ | {"CC": "false"})
    run(*install, "pytest", "pytest-timeout", "hypothesis", "psutil", "trio")
    assert subprocess.run([python, "-c", "import torch"], capture_output=True).returncode
    run(python, "-m", "pytest", "-q", "-k", "not trio", *SUITES, cwd=repository)
