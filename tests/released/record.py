"""Records the files that a release stores, so that every later release is tested on them.

Run it once, with that release's code on the path: `python tests/released/record.py FOLDER`.
"""

import contextlib
import json
import os
import random
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

from orchestra.cli import dispatch
from orchestra_engine.training.drafter import network
from tests.engine.tiny import save_tiny

QUESTIONS = ["Why is the sky blue?", "How do I boil an egg?", "What is a compiler?"]


def run(output, *arguments):
    with open(output, "w", encoding="utf-8") as file, contextlib.redirect_stdout(file):
        assert dispatch([*map(str, arguments)]) == 0


def record(sample, scratch):
    messages = json.loads(sample.read_bytes())
    messages = messages["messages"] if isinstance(messages, dict) else messages
    (scratch / "sample.json").write_text(json.dumps(messages))
    options = ("--budget", 2000, "--model", "none", "--archive", "archive.json")
    run("compacted.json", "compact", scratch / "sample.json", *options)
    (scratch / "rows.jsonl").write_text('{"value": 1, "schema": {"type": "string"}}\n')
    run(os.devnull, "run", "validator", scratch / "rows.jsonl", "--model", "none")
    store = scratch / "data" / "traces.db"
    with contextlib.closing(sqlite3.connect(store)) as connection:
        connection.execute("VACUUM INTO 'traces.db'")
    run("runs.json", "trace", "list", "--json")
    oldest = json.loads(Path("runs.json").read_bytes())[-1]["id"]
    run("steps.json", "trace", "show", oldest, "--json")

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    save_tiny("backbone", num_attention_heads=2, num_key_value_heads=1, **sizes)
    network.INNER = 64  # keeps the file small
    rows = [{"instruction": q, "max_tokens": 24} for q in random.Random(0).choices(QUESTIONS, k=40)]
    (scratch / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = ("--epochs", 30, "--work", scratch, "--output", scratch / "denoiser.safetensors")
    run(os.devnull, "distill", scratch / "prompts.jsonl", "--model", "backbone", *options)
    shutil.copy(scratch / "denoiser.safetensors", ".")


if __name__ == "__main__":
    sample = Path("examples/sample/scripted_agent.json").resolve()
    Path(sys.argv[1]).mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(sys.argv[1]):
        os.environ["ORCHESTRA_DATA_DIR"] = f"{scratch}/data"
        record(sample, Path(scratch))
