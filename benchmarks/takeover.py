"""`orchestra takeover`, with its defaults, before a scripted provider that gives each row's label.

    python -m benchmarks.takeover FOLDER [CHORE ...]

A chore's training rows are sent as fast as they go. Once it is live, its test rows are sent. Then
the provider changes its answer to a third of the texts, and the test rows are sent again until the
chore is demoted. The chore `latency` times forwarded calls instead, and needs an idle machine.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.engine.bench import print_table, seconds
from benchmarks.peers.provider import Provider
from benchmarks.skills.scores import DATA, rows_of
from orchestra_agents.skills.shorthand import agree

CALLS = {"banking77": 5000, "assistant-calls": 2000, "book-restaurant": 1600}
ORCHESTRA = Path(sys.executable).with_name("orchestra")


class App:
    def __init__(self, url: str, chore: str) -> None:
        self._client = httpx.Client(base_url=url, headers={"authorization": "Bearer good"})
        schema = json.loads((DATA / chore / "schema.json").read_text("utf-8"))
        self._format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}

    def ask(self, text: str) -> tuple[object, bool]:
        """The answer, and whether it was local."""
        messages = [{"role": "system", "content": "Fill in."}, {"role": "user", "content": text}]
        body = {"model": "gpt-4o-mini", "messages": messages, "response_format": self._format}
        reply = self._client.post("/v1/chat/completions", json=body, timeout=60)
        content = reply.json()["choices"][0]["message"]["content"]
        return json.loads(content), reply.headers.get("x-orchestra-source") == "local"


@contextmanager
def takeover(state: Path, chore: str):
    rows = rows_of(DATA / chore, "train")
    rows += rows_of(DATA / chore, "more") if len(rows) < CALLS[chore] else []
    labels = {row["text"]: row["expected"] for row in rows + rows_of(DATA / chore)}
    with Provider(lambda text: json.dumps(labels[text])) as provider:
        command = [ORCHESTRA, "takeover", "--upstream", provider.url, "--port", "0"]
        process = subprocess.Popen([*command, "--state", state], stderr=subprocess.PIPE, text=True)
        try:
            url = re.search(r"http://\S+", process.stderr.readline())[0]
            yield App(url, chore), provider, labels, [row["text"] for row in rows[: CALLS[chore]]]
        finally:
            process.terminate()
            process.wait()


def listed(state: Path) -> dict:
    command = [ORCHESTRA, "chores", "--state", state, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[0]


def learn(state: Path, chore: str) -> list[str]:
    with takeover(state, chore) as (app, _, labels, texts):
        for text in texts:
            app.ask(text)
        began = time.monotonic()
        while (found := listed(state))["stage"] != "live":
            if found["stage"] == "recording" and found["note"]:
                return [chore, found["note"]]
            time.sleep(20)
        minutes, tests = (time.monotonic() - began) / 60, rows_of(DATA / chore)
        answers = [(*app.ask(row["text"]), row["expected"]) for row in tests]
        local = [agree(value, wanted) for value, is_local, wanted in answers if is_local]
        draw = random.Random(0)
        for row in draw.sample(tests, len(tests) // 3):
            others = [each["expected"] for each in tests if each["expected"] != row["expected"]]
            labels[row["text"]] = draw.choice(others)
        sources = [app.ask(draw.choice(tests)["text"])[1] for _ in range(1500)]
    last = max((n for n, is_local in enumerate(sources, 1) if is_local), default=0)
    demoted = last if listed(state)["stage"] != "live" else "not in 1,500"
    figures = [f"{len(local) / len(tests):.2f}", f"{local.count(False)} of {len(local)}", demoted]
    return [f"{chore}, {len(texts):,}", f"{minutes:.0f}", *figures]


def latency(state: Path) -> None:
    with takeover(state, "banking77") as (app, provider, _, texts):
        direct = App(provider.url, "banking77")

        def added(some: list[str]) -> list[str]:
            times = [[seconds(lambda a=a, t=t: a.ask(t)) for a in (app, direct)] for t in some]
            relayed, plain = (1e3 * statistics.median(each) for each in zip(*times, strict=True))
            return [f"{plain:.2f}", f"{relayed - plain:.2f}"]

        rows = [["no skill", *added(texts[:1000])]]
        while listed(state)["stage"] != "teaching":
            time.sleep(1)
        time.sleep(25)  # until the training itself has begun
        rows.append(["teaching", *added(texts[1000:2000])])
    print_table("A forwarded call, median ms", ["", "direct", "added"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("chores", nargs="*", default=[*CALLS])
    options = parser.parse_args()
    if "latency" in options.chores:
        latency(options.folder / "latency")
    if results := [learn(options.folder / c, c) for c in options.chores if c != "latency"]:
        header = ["Calls", "Minutes to go live", "Answered", "Wrong", "Calls until demoted"]
        print_table("Test rows", header, results)
