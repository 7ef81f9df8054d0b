import subprocess
import sys
from pathlib import Path


def test_types_survive_a_pipeline():
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent"]
    checked = subprocess.run(
        [*command, "tests/runtime/typed_usage.py"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout
