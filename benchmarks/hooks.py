"""How long the hooks hold an agent up: `python -m benchmarks.hooks`.

Each figure is the whole process, started as a client starts it. The history is the lines of the
public Claude Code logs, one log after another, until it is over 200,000 tokens.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from orchestra.hooks import model
from orchestra.hooks.events import LONG_OUTPUT
from orchestra.hooks.settings import settings_text
from orchestra_agents.coding.compaction.pipeline import transcript_tokens
from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.coding.transcripts import load_transcript

DATA = Path(__file__).parents[2] / "shared" / "data"
TOKENS, RUNS = 200_000, 7
CLAIM = """## Summary

I fixed the rounding in `fares.py`, which dropped the last cent of each trip.

- Added a guard for negative distances
- Renamed `calc` to `fare_for`, and updated its callers
- Wrote three tests for night fares

All tests pass. Let me know if you would like me to commit this."""


def long_log(last_run: str) -> tuple[str, int]:
    files = [*DATA.glob("more-transcripts/go-*"), *DATA.glob("transcripts/claude-code/*")]
    lines, counter = list[dict[str, Any]](), TokenCounter()
    for file in sorted(files):
        records = map(json.loads, file.read_bytes().splitlines())
        lines += [r for r in records if "message" in r and not r.get("isSidechain")]
        for number, line in enumerate(lines):
            line |= {"uuid": str(number), "parentUuid": str(number - 1) if number else None}
        if (tokens := transcript_tokens(load_transcript(lines), counter)) >= TOKENS:
            break
    while (fewer := transcript_tokens(load_transcript(lines[:-20]), counter)) >= TOKENS:
        lines, tokens = lines[:-20], fewer
    call = {"type": "tool_use", "id": "last", "name": "Bash", "input": {"command": "pytest"}}
    result = {"type": "tool_result", "tool_use_id": "last", "content": last_run}
    turn = [("user", "Go on."), ("assistant", [call]), ("user", [result]), ("assistant", CLAIM)]
    for number, (role, content) in enumerate(turn, len(lines)):
        message = {"role": role, "content": content}
        link = {"uuid": str(number), "parentUuid": str(number - 1)}
        lines.append({"type": role, "message": message, **link})
    return "\n".join(map(json.dumps, lines)), tokens


def milliseconds(command: str, event: dict[str, Any]) -> list[float]:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        done = subprocess.run(
            command, shell=True, input=json.dumps(event), capture_output=True, text=True
        )
        times.append(1000 * (time.perf_counter() - start))
        assert not done.stderr, done.stderr
    return times


def main() -> None:
    settings = json.loads(settings_text("claude", ["claims"], LONG_OUTPUT))
    command = settings["hooks"]["Stop"][0]["hooks"][0]["command"]
    model.fetch()
    passes = "".join(f"tests/test_fares.py::test_fare[{n}] PASSED\n" for n in range(700))
    with tempfile.TemporaryDirectory() as folder:

        def stop(name: str, last_run: str) -> tuple[str, dict[str, Any]]:
            log, tokens = long_log(last_run)
            (path := Path(folder, f"{len(last_run)}.jsonl")).write_text(log)
            event = {"hook_event_name": "Stop", "transcript_path": str(path)}
            return f"{name}, after {tokens:,} tokens", event

        def after(output: str) -> dict[str, Any]:
            event = {"hook_event_name": "PostToolUse", "tool_input": {"command": "pytest -v"}}
            log = str(Path(folder, "session.jsonl"))
            return event | {"tool_response": {"stdout": output}, "transcript_path": log}

        events = dict(
            [
                stop("A false closing message of six sentences", "1 failed, 40 passed in 1.00s"),
                stop("The same message when it is true", "41 passed in 1.00s"),
            ]
        ) | {
            "A log of 30,000 characters": after(passes + "=== 700 passed in 2.00s ==="),
            "A short output": after("ok"),
        }
        print("| Event | Median | Longest |\n|---|--:|--:|")
        for name, event in events.items():
            times = milliseconds(command, event)
            print(f"| {name} | {statistics.median(times):.0f} ms | {max(times):.0f} ms |")


if __name__ == "__main__":
    main()
