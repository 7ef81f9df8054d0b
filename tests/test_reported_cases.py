"""The inputs in ../shared/cases/reports, by the runner beside them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

RUNNER = Path(__file__).parents[2] / "shared" / "cases" / "reports" / "try"
CASES = """
    gemini-signature skill-read-as-file figures-asked-for no-test-matched option-is-no-claim
    tests-through-mcp scratch-after-tests server-instructions expired-session
    spaced-amount minus-before-currency bracketed-amount date-after-number
"""


@pytest.mark.skipif(not RUNNER.exists(), reason="../shared is absent")
@pytest.mark.parametrize("name", CASES.split())
def test_a_reported_input_comes_out_right(name):
    environment = os.environ | {"ORCHESTRA": str(Path(sys.executable).with_name("orchestra"))}
    done = subprocess.run([sys.executable, RUNNER, name], env=environment, capture_output=True)
    assert done.stdout.startswith(b"right"), done.stdout
