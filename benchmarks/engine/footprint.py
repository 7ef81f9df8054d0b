"""Start-up time and peak memory, each in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.engine.bench import Bench, print_table

EIGHT_AT_ONCE = """
import json, resource, sys
from orchestra import Orchestra, Request, agent

@agent
async def many(ctx, prompts):
    await ctx.gather(*(ctx.complete(Request(prompt=text, max_tokens=64)) for text in prompts))

with Orchestra() as orchestra:
    orchestra.run_sync(many, json.load(sys.stdin))
if sys.platform == "linux":  # where getrusage would count the parent's memory too
    print(1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
else:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as traces:
        environment = os.environ | {
            "ORCHESTRA_MODEL": bench.model,
            "ORCHESTRA_THREADS": str(bench.threads),
            "ORCHESTRA_DEVICE": "cpu",
            "ORCHESTRA_DATA_DIR": traces,
        }
        start = bench.medians({"start": lambda: _first_token(environment)})["start"]
        prompts = json.dumps([bench.prose(1000, index) for index in range(8)])
        command = [sys.executable, "-c", EIGHT_AT_ONCE]
        peak = int(subprocess.check_output(command, input=prompts, text=True, env=environment))
    print_table(
        "Footprint",
        [
            "`orchestra generate`, start to first token",
            "peak memory, eight prompts of 1,000 tokens",
        ],
        [[f"{start:.1f} s", f"{peak / 1e9:.2f} GB"]],
    )


def _first_token(environment: dict[str, str]) -> float:
    command = [
        Path(sys.executable).with_name("orchestra"),
        "generate",
        "Hello",
        "--max-tokens",
        "4",
    ]
    began = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
    ) as process:
        if not process.stdout.read(1):
            raise RuntimeError("orchestra generate printed nothing")
        elapsed = time.perf_counter() - began
        process.communicate()
    return elapsed
