"""The demo and its example, as a user runs them, on real weights."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(script):
    environment = os.environ | {"ORCHESTRA_MODEL": "none", "COLUMNS": "100"}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo():
    shown = run(EXAMPLES / "demo.py")
    scale = '{"action": "scale", "service": "tracking-worker", "replicas": 12, "region": "eu-west"}'
    parts = ("After pass 1", "After pass 2", f"{scale}  sure", "unsure", "5 records took")
    parts += ("scripted", "tokens before", "valid request", "tally/", "compactor")
    assert re.search(".*".join(parts), shown, re.S), shown


def test_the_example():
    shown = run(EXAMPLES / "compact_coding_agent.py")
    assert re.search("->.*compactor.*recall.*step", shown, re.S), shown


def test_the_sample_is_what_its_script_records(tmp_path):
    def calls_and_exits(folder):
        messages = json.loads((folder / "scripted_agent.json").read_text())["messages"]
        return [m["content"].startswith("Exit") if m["role"] == "tool" else m for m in messages]

    copy = shutil.copytree(EXAMPLES / "sample", tmp_path / "sample")
    (copy / "scripted_agent.json").unlink()
    run(copy / "record.py")
    assert calls_and_exits(copy) == calls_and_exits(EXAMPLES / "sample")
